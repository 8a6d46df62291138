"""The shared seeds of an export. They may be too many for memory, so they wait in a temporary file."""

import asyncio
import json
import os
import tempfile
from typing import Any

from perdure.state.common.errors import CorruptData
from perdure.state.model.trees import Tree
from perdure.state.queries.volumes import SeedRef, seed_from


def as_imported(noted: object) -> SeedRef:
    """A seed from a file goes by its content, so that no file can say what a repository's commit holds."""
    digest = SeedRef.parse(noted).digest
    return SeedRef(digest, digest)


class ImportedSeeds:
    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._latest: tuple[str, Tree] = ("", {})

    def close(self) -> None:
        self._spool.close()

    def add(self, digest: str, change: Any) -> None:
        """Raises `CorruptData`."""
        if digest not in self._places:
            self._latest = digest, seed_from(change, digest)
            self._places[digest] = self._spool.tell(), self._spool.write(json.dumps(change).encode())
            self._spool.flush()

    def check(self, ref: SeedRef) -> None:
        if ref.digest not in self._places:
            raise CorruptData("the line with its workspace's seed is missing before it")

    def tree_of(self, ref: SeedRef) -> Tree:
        self.check(ref)
        if self._latest[0] != ref.digest:
            self._latest = ref.digest, seed_from(self._change(ref), ref.digest)
        return self._latest[1]

    async def change_of(self, ref: SeedRef) -> Any:
        return await asyncio.to_thread(self._change, ref)

    def _change(self, ref: SeedRef) -> Any:
        start, size = self._places[ref.digest]
        return json.loads(os.pread(self._spool.fileno(), size, start))
