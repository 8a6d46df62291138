"""Which paths a workspace leaves out of the store, by the rules of gitignore."""

import codecs
import os
import re
from collections.abc import Callable, Container, Iterable
from functools import lru_cache

from pathspec import GitIgnoreSpec

from perdure.consumers.workspaces import git_index
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees

_MAX_FILE_BYTES = 64 * 1024
# A pattern becomes a regular expression, whose cost grows as a name's length to this power.
_MOST_WILDCARDS = 4


def patterns(given: Iterable[str]) -> GitIgnoreSpec:
    lines = [checks.text(each, "A pattern in ignore=") for each in checks.several(given, "ignore=")]
    # A comment has no use here, and '#*#' is a pattern for an editor's backups.
    lines = ["\\" * line.startswith("#") + line for line in lines]
    if bad := next((line for line in lines if not _is_valid(line)), None):
        raise InvalidInput(f"ignore= has {checks.brief(bad)}: pass patterns as in a .gitignore, such as 'build/'.")
    return GitIgnoreSpec.from_lines(lines)


class Ignoring:
    """Call it with a path, which ends in '/' if it is a folder's. As in Git, a path that is stored stays so.

    With `read`, which gives the start of a file or b'', each folder's .gitignore counts too, after `own`, for the paths
    that Git does not track.
    """

    def __init__(
        self, own: GitIgnoreSpec, stored: Container[str] = (), read: Callable[[str, int], bytes] | None = None
    ) -> None:
        self._own, self._stored = own, stored
        self._rules_in = read and lru_cache(maxsize=None)(
            lambda folder: _parsed(read(f"{folder}.gitignore", _MAX_FILE_BYTES))
        )
        self._tracked = git_index.tracked(read(git_index.PATH, git_index.MAX_BYTES)) if read else frozenset()

    def __call__(self, path: str) -> bool:
        if path.removesuffix("/") in self._stored:
            return False
        verdict = self._own.check_file(path).include
        if verdict is None and self._rules_in and "/.git/" not in f"/{path}" and path.rstrip("/") not in self._tracked:
            for folder in reversed(["", *(f"{each}/" for each in trees.parents(path.removesuffix("/")))]):
                if (verdict := self._rules_in(folder).check_file(path.removeprefix(folder)).include) is not None:
                    break
        return bool(verdict)


@lru_cache(maxsize=256)
def _parsed(content: bytes) -> GitIgnoreSpec:
    """Git passes over a line that makes no sense."""
    lines = os.fsdecode(content.removeprefix(codecs.BOM_UTF8)).replace("\r\n", "\n").split("\n")
    return GitIgnoreSpec.from_lines(line for line in lines if _is_cheap(line) and _is_valid(line))


def _is_cheap(line: str) -> bool:
    return len(re.findall(r"\*+", line)) <= _MOST_WILDCARDS


def _is_valid(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
