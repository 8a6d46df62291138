"""A tree of files in memory, and the change from one tree to the next as it is stored. It is pure."""

import base64
import binascii
import hashlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from pydantic import Field, TypeAdapter, ValidationError

from perdure.state.common import checks
from perdure.state.common.errors import CorruptData, InvalidInput

MAX_BYTES = 256 * 1024 * 1024
MAX_ENTRIES = 50_000
MAX_DEPTH = 64
MAX_PATH_BYTES = 1024
_MAX_NAME_BYTES = 255
_LATEST_TIME = 9 * 10**12
_BLOCK = 1024
WORKSPACE, HARNESS = "workspace", "harness"


class FilesEdit(TypedDict):
    volume: str
    base: str
    """The entry that the change was made from."""
    whole: bool
    """It holds the whole tree."""
    change: bytes
    summary: bytes


class Node(NamedTuple):
    """A link's `data` is its target. `modified` is in milliseconds since the epoch."""

    kind: Literal["file", "link", "folder"]
    data: bytes = b""
    mode: int = 0
    modified: int = 0


Tree = dict[str, Node]
"""By relative path. Each node's parent is a folder in the tree, so no path passes through a link."""

FOLDER = Node("folder")

_Size = Annotated[int, Field(ge=0, le=MAX_BYTES)]
_STORED_NODE: TypeAdapter[Any] = TypeAdapter(
    tuple[
        Literal["file", "link", "folder"],
        Annotated[int, Field(ge=0, le=0o777)],
        Annotated[int, Field(ge=0, le=_LATEST_TIME)],
        _Size,
        list[tuple[_Size, _Size]],
    ]
)


def path_problem(path: str) -> str | None:
    try:
        encoded = path.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return "is not valid text"
    names = encoded.split(b"/")
    if len(encoded) > MAX_PATH_BYTES or len(names) > MAX_DEPTH or max(map(len, names)) > _MAX_NAME_BYTES:
        return f"is too long: use up to {MAX_PATH_BYTES:,} bytes, {MAX_DEPTH} levels and {_MAX_NAME_BYTES} bytes a name"
    if b"\0" in encoded or not {b"", b".", b".."}.isdisjoint(names):
        return "is not a plain relative path, such as 'src/app.py'"
    return None


def is_link_target(data: bytes) -> bool:
    return 0 < len(data) < 4096 and b"\0" not in data


def clamped_time(millis: float) -> int:
    return int(min(max(millis, 0), _LATEST_TIME))


def size_of(tree: Tree) -> int:
    return sum(len(node.data) for node in tree.values())


def excess(size: int, entries: int, max_bytes: int) -> str | None:
    if entries > MAX_ENTRIES:
        return f"more than {MAX_ENTRIES:,} files and folders"
    return f"more than its limit of {max_bytes:,} bytes" if size > max_bytes else None


def parents(path: str) -> Iterator[str]:
    """The outermost first."""
    return (path[:at] for at, char in enumerate(path) if char == "/")


def put(tree: Tree, path: str, data: bytes) -> None:
    """Write a file, with the folders above it. It takes the place of a link."""
    if problem := path_problem(path):
        raise InvalidInput(f"The path {checks.brief(path)} {problem}.")
    if blocking := next((each for each in parents(path) if tree.get(each, FOLDER) != FOLDER), None):
        raise InvalidInput(f"{checks.brief(blocking)} is not a folder, so {checks.brief(path)} cannot be made.")
    if (old := tree.get(path)) == FOLDER:
        raise InvalidInput(f"{checks.brief(path)} is a folder: name a file.")
    tree.update(dict.fromkeys(parents(path), FOLDER))
    tree[path] = Node("file", data, old.mode if old and old.kind == "file" else 0o644, time.time_ns() // 10**6)


def remove(tree: Tree, path: str) -> None:
    if tree.pop(path, None) == FOLDER:
        for inside in [each for each in tree if each.startswith(path + "/")]:
            del tree[inside]


def put_all(tree: Tree, files: object, what: str) -> None:
    """Write a mapping of paths to text or bytes. None removes a path."""
    if not isinstance(files, Mapping):
        raise InvalidInput(f"{what} is {checks.brief(files)}: pass a mapping of paths to text or bytes.")
    for path, content in files.items():
        path = checks.text(os.fspath(path) if isinstance(path, os.PathLike) else path, f"A path in {what}")
        if content is None:
            remove(tree, path)
        else:
            put(tree, path, as_bytes(content, path))
        if len(tree) > MAX_ENTRIES:
            break
    if too_much := excess(size_of(tree), len(tree), MAX_BYTES):
        raise InvalidInput(f"With {what}, the workspace would hold {too_much}. Leave some out.")


def as_bytes(content: object, path: str) -> bytes:
    if not isinstance(content, str | bytes):
        raise InvalidInput(f"The content of {checks.brief(path)} is {type(content).__name__}: pass text or bytes.")
    return content if isinstance(content, bytes) else content.encode("utf-8", "replace")


def files_of(tree: Tree) -> dict[str, bytes]:
    return {path: node.data for path, node in sorted(tree.items()) if node.kind == "file"}


def digest(tree: Tree) -> str:
    """Of all but its times, which differ between checkouts of the same files."""
    hashed = hashlib.sha256(b"\xff")  # which starts no text, so that no session's id has this hash
    for path, node in sorted(tree.items()):
        hashed.update(b"%b\0%b %d %d\0" % (os.fsencode(path), node.kind.encode(), node.mode, len(node.data)))
        hashed.update(node.data)
    return hashed.hexdigest()[:32]


def difference(old: Tree, new: Tree) -> dict[str, Any]:
    """Of a file that was there, only the blocks that changed are kept. So a log that grows costs what was added."""
    changed, parts = [], []
    for path, node in sorted(new.items()):
        if (before := old.get(path)) != node:
            spans = list(_changed_spans(before.data if before else b"", node.data))
            changed.append([path, node.kind, node.mode, node.modified, len(node.data), spans])
            parts += [node.data[start:end] for start, end in spans]
    packed = base64.b64encode(zlib.compress(b"".join(parts), 3)).decode()
    return {"removed": sorted(old.keys() - new.keys()), "changed": changed, "bytes": packed}


def weight(change: dict[str, Any]) -> int:
    """About how much work it is to apply."""
    return sum(100 + sum(end - start for start, end in spans) for *_, spans in change["changed"])


def apply(tree: Tree, change: Any) -> None:
    """A change may come from a file that anyone wrote, so nothing in it is trusted."""
    try:
        for path in change["removed"]:
            del tree[path]
        packed, at = zlib.decompressobj().decompress(base64.b64decode(change["bytes"]), MAX_BYTES), 0
        room = MAX_BYTES
        for path, *stored in change["changed"]:
            kind, mode, modified, size, spans = _STORED_NODE.validate_python(stored)
            if problem := path_problem(path):
                raise CorruptData(f"the stored path {checks.brief(path)} {problem}")
            if (room := room - size) < 0:
                raise ValueError
            data = bytearray((tree[path].data[:size] if path in tree else b"").ljust(size, b"\0"))
            for start, end in spans:
                if not start <= end <= size or at + end - start > len(packed):
                    raise ValueError
                data[start:end], at = packed[at : at + end - start], at + end - start
            if kind == "link" and not is_link_target(bytes(data)):
                raise ValueError
            tree[path] = FOLDER if kind == "folder" else Node(kind, bytes(data), mode, modified)
    except (KeyError, TypeError, ValueError, AttributeError, ValidationError, binascii.Error, zlib.error):
        raise CorruptData("a stored change of files cannot be read") from None


def applied(tree: Tree, changes: Iterable[Any]) -> Tree:
    tree = dict(tree)
    for change in changes:
        apply(tree, change)
    check(tree)
    return tree


def check(tree: Tree) -> None:
    for path in tree:
        if "/" in path and tree.get(path.rpartition("/")[0]) != FOLDER:
            raise CorruptData(f"the stored path {checks.brief(path)} does not lie in a folder")
    if too_much := excess(size_of(tree), len(tree), MAX_BYTES):
        raise CorruptData(f"a stored workspace holds {too_much}")


def _changed_spans(old: bytes, new: bytes) -> Iterator[list[int]]:
    if new.startswith(old):
        yield from [[len(old), len(new)]] * (len(new) > len(old))
        return
    start = None
    for at in range(0, len(new), _BLOCK):
        differs = old[at : at + _BLOCK] != new[at : at + _BLOCK]
        if differs and start is None:
            start = at
        elif not differs and start is not None:
            yield [start, at]
            start = None
    if start is not None:
        yield [start, len(new)]
