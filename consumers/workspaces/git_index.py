"""The paths that a workspace's Git repository tracks. Its index is a model's file, so Git is not run on it."""

import os
import re
from functools import lru_cache

from perdure.state.model import trees

PATH, MAX_BYTES = ".git/index", 16 * 1024 * 1024
_FIXED_BYTES, _EXTENDED = 62, 0x40


@lru_cache(maxsize=4)
def tracked(index: bytes) -> frozenset[str]:
    """With the folders above them. It reads versions 2 and 3, which Git writes unless it is told otherwise."""
    found: set[str] = set()
    if not re.match(rb"DIRC\0\0\0[\2\3]", index):
        return frozenset()
    at = 12
    for _ in range(min(int.from_bytes(index[8:12]), trees.MAX_ENTRIES)):
        if at + _FIXED_BYTES > len(index):
            break
        start = at + _FIXED_BYTES + 2 * bool(index[at + _FIXED_BYTES - 2] & _EXTENDED)
        if (end := index.find(b"\0", start, start + trees.MAX_PATH_BYTES + 1)) < 0:
            break
        path, at = os.fsdecode(index[start:end]), at + (end - at) // 8 * 8 + 8
        while path and path not in found and len(found) < 2 * trees.MAX_ENTRIES:
            found.add(path)
            path = path.rpartition("/")[0]
    return frozenset(found)
