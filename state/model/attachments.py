"""Files in a result: how they are stored, found again, and put into words.

A file is stored where it stands in the result, as an object with its bytes in base64. Any JSON may look like that, so
the marker's `attachments` says which of the objects of that shape are files, by their numbers in document order.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.flattening import ResultFlattener
from perdure.state.common.structure import SCALARS, parts, unrooted
from perdure.state.model import prompts
from perdure.state.model.prompts import File

MAX_FILES = 1000
MAX_BYTES = 45 * 1024 * 1024
"""Of one result's files together. In base64 they leave 4 MiB of a result for the rest."""
EXCERPT_CHARS = 20_000

_KEYS = frozenset(("data", "media_type", "name"))
_NAME_CHARS = 100


class StoredResult(NamedTuple):
    plain: Any
    data: bytes
    attachments: str | None


class Shown(NamedTuple):
    """A result as a model sees it."""

    text: str
    files: tuple[File, ...]
    legend: str = ""
    """Lines to add to `text` for a reader who is not given the files, if it does not mention them."""


def store(value: Any, tool: str | None = None) -> StoredResult:
    """As `codec.plain_result`, which never fails."""
    flattener = _FileFlattener(codec.MAX_RESULT_BYTES)
    plain, data = codec.plain_result(value, tool, flattener)
    if not flattener.files:
        return StoredResult(plain, data, None)
    numbers = [str(n) for n, (holder, key) in enumerate(_candidates([plain])) if type(holder[key]) is _StoredFile]
    return StoredResult(plain, data, ",".join(numbers) or None)


def restore(plain: Any, attachments: str | None) -> Any:
    """Put `File`s back into freshly decoded data, which is changed in place."""
    if not attachments:
        return plain
    root = [plain]
    try:
        candidates = list(_candidates(root))
        for holder, key in (candidates[int(number)] for number in attachments.split(",")):
            holder[key] = prompts.file_from_plain(holder[key])
    except (IndexError, TypeError, ValueError, InvalidInput):
        raise CorruptData("a file in a stored result cannot be read") from None
    return root[0]


def decode(payload: bytes, marker: dict[str, Any]) -> Any:
    """The result that a marker's payload holds."""
    return restore(codec.decode(payload, marker.get("hash")), marker.get("attachments"))


def show(value: Any) -> Shown:
    """Of a restored result. Text followed by files is that text. Anywhere else, a file leaves its label behind."""
    worded, files = labelled(value)
    if files and isinstance(value, list) and all(isinstance(part, str | File) for part in value):
        said = value[: -len(files)]
        if all(isinstance(part, str) for part in said) and (text := "\n".join(said)).strip():
            return Shown(excerpt(text), files, legend(files))
        worded = "\n".join(worded)
    text = codec.as_text(worded)
    return Shown(excerpt(text), files, legend(files) if len(text) > EXCERPT_CHARS else "")


def labelled(value: Any) -> tuple[Any, tuple[File, ...]]:
    """A copy of JSON data with a label in the place of each file, and those files."""
    files: list[File] = []

    def copied(part: Any) -> Any:
        if isinstance(part, File):
            files.append(part)
            return label(part, len(files))
        if isinstance(part, dict):
            return {key: copied(item) for key, item in part.items()}
        return [copied(item) for item in part] if isinstance(part, list) else part

    return copied(value), tuple(files)


def as_text(value: Any) -> str:
    """For a person."""
    return codec.as_text(labelled(value)[0])


def label(file: File, number: int) -> str:
    return f"[File {number}: {describe(file)}]"


def legend(files: Iterable[File]) -> str:
    return "".join(f"\n{label(file, number)}" for number, file in enumerate(files, 1))


def describe(file: File) -> str:
    name = " ".join((file.name or "")[:_NAME_CHARS].split())
    return ", ".join(filter(None, [name, file.media_type[:_NAME_CHARS], f"{len(file.data):,} bytes"]))


def excerpt(text: str, most: int = EXCERPT_CHARS) -> str:
    """The text itself, unless it is too long for a model."""
    if len(text) <= most:
        return text
    head, tail = most * 3 // 4, most // 4
    gap = f"\n[... {len(text) - most:,} of this result's {len(text):,} characters are left out ...]\n"
    return text[:head] + gap + text[len(text) - tail :]


def _candidates(holder: Any) -> Iterator[tuple[Any, Any]]:
    """Where the objects in a file's shape are, each as its list or mapping, and its key there."""
    for key, part in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(part, dict) and part.keys() == _KEYS:
            yield holder, key
        if isinstance(part, dict | list):
            yield from _candidates(part)


class _StoredFile(dict[str, Any]):
    """A real file, among plain data."""


class _FileFlattener(ResultFlattener):
    files = 0
    _bytes = 0

    def _record(self, value: Any) -> Any:
        return self._file(value) if isinstance(value, File) else super()._record(value)

    def _file(self, file: File) -> Any:
        if self.files >= MAX_FILES or self._bytes + len(file.data) > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB of files"
            self.losses.add(f"more than {limit}, so notes stand in for the rest. Store them elsewhere")
            return self.flatten(f"[A file is not kept, because a result holds at most {limit}: {describe(file)}]")
        self.files, self._bytes = self.files + 1, self._bytes + len(file.data)
        return _StoredFile(prompts.file_to_plain(file))

    def _key(self, plain: Any) -> str:
        if type(plain) is not _StoredFile:
            return super()._key(plain)
        self.losses.add("a File as a key, so a note stands in for it. Return files as values")
        return f"[A file is not kept, because it is a key: {describe(prompts.file_from_plain(plain))}]"

    def _marked(self, value: Any, dumped: Any) -> Any:
        file = unrooted(value)
        return self._file(file) if _is_dumped_file(file, dumped) else super()._marked(value, dumped)

    def _dumped_as_python(self, model: BaseModel) -> Any:
        return _with_files(model, super()._dumped_as_python(model))


def _is_dumped_file(value: Any, dumped: Any) -> bool:
    """A model's own serializer may have made something else of it."""
    return isinstance(value, File) and isinstance(dumped, dict) and len(dumped) >= len(_KEYS)


def _with_files(value: Any, dumped: Any) -> Any:
    """pydantic dumps a `File` as it does any dataclass."""
    if _is_dumped_file(value := unrooted(value), dumped):
        return value
    dumped = list(dumped) if isinstance(dumped, tuple) else dumped
    for _, part, key in parts(value, dumped) or ():
        if key is not None and type(part) not in SCALARS:
            dumped[key] = _with_files(part, dumped[key])
    return dumped
