"""The change from one tree of files to another, as a patch for `git apply`. It is pure."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from perdure.state.model.trees import FOLDER, Node, Tree

_CONTEXT = 3
_STEPS, _STEPS_FOR_A_LINE = 20_000_000, 5
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_NO_BLOB = b"0" * 40
_BINARY_LINE = 52
_BINARY_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")

# Windows and macOS take more names than one for `.git`, and git refuses them all.
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT_FOLDER = re.compile(r"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:[/\\:]|\Z)")
_GIT_MODULES = re.compile(r"(?:^|[/\\])(?:\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*(?:[/\\:]|\Z)")


def between(old: Tree, new: Tree) -> bytes:
    """Git has no place for empty folders, times, or any mode but that of a program."""
    budget, parts = _Budget(), list[bytes]()
    for path in sorted(old.keys() | new.keys()):
        before, after = (None if (node := tree.get(path)) == FOLDER else node for tree in (old, new))
        if _as_git_sees(before) == _as_git_sees(after) or any(is_reserved(path, n) for n in (before, after) if n):
            continue
        if before and after and before.kind != after.kind:
            parts += [*_file_patch(path, before, None, budget), *_file_patch(path, None, after, budget)]
        else:
            parts += _file_patch(path, before, after, budget)
    return b"".join(parts)


def is_reserved(path: str, node: Node) -> bool:
    """Whether git keeps the path for itself. It refuses a whole patch that names one."""
    name = folded(path)
    return bool(_GIT_FOLDER.search(name) or (node.kind == "link" and _GIT_MODULES.search(name)))


def folded(path: str) -> str:
    """The same for all the spellings that some file system takes for one name."""
    return _IGNORED_BY_MACOS.sub("", path).casefold()


def quoted(path: str) -> str:
    """As git quotes a name: on one line, with nothing that a terminal obeys, and with nothing lost."""
    if path.isprintable() and not re.search(r'[ "\\]', path):
        return path
    return '"' + "".join(map(_escaped, path)) + '"'


def _escaped(char: str) -> str:
    if char.isprintable():
        return "\\" * (char in '"\\') + char
    return "".join(f"\\{byte:03o}" for byte in char.encode("utf-8", "surrogateescape"))


def _mode(node: Node) -> bytes:
    return b"120000" if node.kind == "link" else b"100755" if node.mode & 0o100 else b"100644"


def _as_git_sees(node: Node | None) -> tuple[bytes, bytes] | None:
    return node and (_mode(node), node.data)


def _blob_id(node: Node | None) -> bytes:
    if node is None:
        return _NO_BLOB
    digest = hashlib.sha1(b"blob %d\0" % len(node.data), usedforsecurity=False)
    digest.update(node.data)
    return digest.hexdigest().encode()


class _Budget:
    """The steps left for matching lines, which some files would make quadratic or worse."""

    def __init__(self) -> None:
        self._left, self._kept = _STEPS, 0

    def start_file(self) -> None:
        """One file may not take it all."""
        self._kept = self._left // 2

    def spend(self, steps: int) -> bool:
        if can_afford := self._left - steps >= self._kept:
            self._left -= steps
        return can_afford


def _file_patch(path: str, before: Node | None, after: Node | None, budget: _Budget) -> Iterator[bytes]:
    names = quoted(f"a/{path}").encode(), quoted(f"b/{path}").encode()
    yield b"diff --git %s %s\n" % names
    kept_mode = b""
    if before and after and _mode(before) == _mode(after):
        kept_mode = b" " + _mode(after)
    elif before and after:
        yield b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))
    elif node := before or after:
        yield b"%s file mode %s\n" % (b"new" if after else b"deleted", _mode(node))
    old, new = (node.data if node else b"" for node in (before, after))
    if old != new or not (before and after):
        yield b"index %s..%s%s\n" % (_blob_id(before), _blob_id(after), kept_mode)
    if old == new:
        return
    if b"\0" in old or b"\0" in new:
        yield from _binary(new)
    else:
        yield b"--- %s\n+++ %s\n" % (names[0] if before else b"/dev/null", names[1] if after else b"/dev/null")
        yield from _hunks(old, new, budget)


def _binary(data: bytes) -> Iterator[bytes]:
    yield b"GIT binary patch\nliteral %d\n" % len(data)
    packed, width, piece = zlib.compress(data, 1), _BINARY_LINE * 5 // 4, _BINARY_LINE * 10_000
    # In pieces, because the encoder needs many times the memory of its input.
    for start in range(0, len(packed), piece):
        size, text = min(piece, len(packed) - start), base64.b85encode(packed[start : start + piece], pad=True)
        yield b"".join(
            b"%c%s\n" % (_BINARY_LENGTHS[min(size - at * 4 // 5, _BINARY_LINE)], text[at : at + width])
            for at in range(0, len(text), width)
        )
    yield b"\n"


class _Change(NamedTuple):
    """The lines `old[start:end]` become `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def _hunks(old: bytes, new: bytes, budget: _Budget) -> Iterator[bytes]:
    counts = [data.count(b"\n") + (data[-1:] not in (b"", b"\n")) for data in (old, new)]
    budget.start_file()
    if not (old and new and budget.spend(_STEPS_FOR_A_LINE * sum(counts))):
        yield from (_header(0, counts[0], 0, counts[1]), _marked(b"-", old), _marked(b"+", new))
        return
    before, after = _LINE.findall(old), _LINE.findall(new)
    for hunk in _grouped(_changes(before, after, budget)):
        first, last = hunk[0], hunk[-1]
        lead, trail = min(first.start, _CONTEXT), min(len(before) - last.end, _CONTEXT)
        at = first.start - lead
        yield _header(at, last.end + trail, first.new_start - lead, last.new_end + trail)
        for change in hunk:
            yield _marked(b" ", b"".join(before[at : change.start]))
            yield _marked(b"-", b"".join(before[change.start : change.end]))
            yield _marked(b"+", b"".join(after[change.new_start : change.new_end]))
            at = change.end
        yield _marked(b" ", b"".join(before[at : at + trail]))


def _header(start: int, end: int, new_start: int, new_end: int) -> bytes:
    """Lines count from 1, and an empty range names the line before it."""
    numbers = start + (end > start), end - start, new_start + (new_end > new_start), new_end - new_start
    return b"@@ -%d,%d +%d,%d @@\n" % numbers


def _marked(mark: bytes, lines: bytes) -> bytes:
    ending = b"\n" if lines.endswith(b"\n") else _NO_NEWLINE
    return lines and mark + lines.removesuffix(b"\n").replace(b"\n", b"\n" + mark) + ending


def _grouped(changes: Iterator[_Change]) -> list[list[_Change]]:
    hunks: list[list[_Change]] = []
    for change in changes:
        if not hunks or change.start - hunks[-1][-1].end > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(change)
    return hunks


def _changes(old: list[bytes], new: list[bytes], budget: _Budget) -> Iterator[_Change]:
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    at = new_at = 0
    for match in _Matcher(old[head : len(old) - tail], new[head : len(new) - tail], budget).get_matching_blocks():
        if (at, new_at) != (match.a, match.b):
            yield _Change(head + at, head + match.a, head + new_at, head + match.b)
        at, new_at = match.a + match.size, match.b + match.size


def _alike(old: list[bytes], new: list[bytes]) -> int:
    """How many lines they start with in common."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (first, second) in pairs if first != second), min(len(old), len(new)))


class _Matcher(SequenceMatcher[bytes]):
    """A range that is too dear to search has no match, and so is replaced whole."""

    b2j: dict[bytes, list[int]]

    def __init__(self, old: list[bytes], new: list[bytes], budget: _Budget) -> None:
        super().__init__(None, old, new)
        self._budget = budget
        self._costs = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in old)]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if self._budget.spend(self._costs[-1 if ahi is None else ahi] - self._costs[alo]):
            return super().find_longest_match(alo, ahi, blo, bhi)
        return Match(alo, blo, 0)
