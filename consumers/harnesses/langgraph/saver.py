"""A checkpoint saver over a harness's state.

It is the library's saver in memory, read from the state's files and written back to them. A changed file costs only
the blocks that changed, so each channel has a file of its own, and the other files grow at their ends.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import ormsgpack
from langgraph.checkpoint.memory import InMemorySaver

from perdure.consumers.harnesses.langgraph.values import SERDE
from perdure.state.common import identifiers
from perdure.state.common.errors import CorruptData

_FOLDER = "checkpoints/"
_TABLES = ("writes", "transcripts", "transcript_entries", "blobs")
"""The keys of each begin with the thread and the namespace."""


class Saver(InMemorySaver):
    def __init__(self, files: dict[str, bytes], own_thread: str) -> None:
        """`own_thread` is stored without its name, so that a fork finds it under another."""
        super().__init__(serde=SERDE)
        self._files, self._own_thread = files, own_thread
        try:
            for (thread, namespace, id), saved in self._rows("storage"):
                self.storage[thread][namespace][id] = saved
            for table in ("writes", "transcript_entries"):
                for (*key, inner), value in self._rows(table):
                    getattr(self, table).setdefault(tuple(key), {})[inner] = value
            self.transcripts.update(self._rows("transcripts"))
            self.blobs.update((key, (kind, files.get(path, b""))) for key, (kind, path) in self._rows("blobs"))
        except (TypeError, ValueError):
            raise CorruptData("the stored checkpoints of the graph cannot be read") from None

    def store(self) -> None:
        for path in [path for path in self._files if path.startswith(_FOLDER)]:
            del self._files[path]
        self._write("storage", [(key, self.storage[key[0]][key[1]][key[2]]) for key in self._checkpoints()])
        for table in ("writes", "transcript_entries"):
            nested = getattr(self, table).items()
            self._write(table, [((*key, inner), value) for key, values in nested for inner, value in values.items()])
        self._write("transcripts", list(self.transcripts.items()))
        blobs, versions = [], Counter[str]()
        for key, (kind, data) in self.blobs.items():
            channel = identifiers.opaque(repr(self._stored_key(key[:3])))[:16]
            versions[channel] += 1
            blobs.append((key, (kind, path := f"{_FOLDER}{channel}-{versions[channel]}")))
            self._files.update({path: data} if data else {})
        self._write("blobs", blobs)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        for thread in thread_ids:
            if strategy != "keep_latest":
                self.delete_thread(thread)
            for namespace, saved in self.storage[thread].items():
                kept, id = set(), max(saved, default=None)
                while id is not None and id in saved:
                    kept.add(id)
                    # A `DeltaChannel` is rebuilt from the writes since its latest snapshot.
                    needs_parent = self.serde.loads_typed(saved[id][1]).get("counters_since_delta_snapshot")
                    id = saved[id][2] if needs_parent else None
                self.forget([(thread, namespace, id) for id in saved.keys() - kept])

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        metadata = {key: self.storage[key[0]][key[1]][key[2]][1] for key in self._checkpoints()}
        self.forget([key for key, each in metadata.items() if self.serde.loads_typed(each).get("run_id") in run_ids])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        for namespace, saved in self.storage[source_thread_id].items():
            self.storage[target_thread_id][namespace] = dict(saved)
        for table in (getattr(self, name) for name in _TABLES):
            for key, value in [row for row in table.items() if row[0][0] == source_thread_id]:
                table[target_thread_id, *key[1:]] = dict(value) if isinstance(value, dict) else value

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self.prune(thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.delete_for_runs(run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.copy_thread(source_thread_id, target_thread_id)

    def forget(self, checkpoints: Sequence[tuple[str, str, str]]) -> None:
        """Delete these, with the values that no other checkpoint has."""
        for thread, namespace, id in checkpoints:
            self.storage[thread][namespace].pop(id, None)
            self.writes.pop((thread, namespace, id), None)
        used = {
            (thread, namespace, *version)
            for thread, namespace, id in self._checkpoints()
            for version in self.serde.loads_typed(self.storage[thread][namespace][id][0])["channel_versions"].items()
        }
        for key in self.blobs.keys() - used:
            del self.blobs[key]

    def _checkpoints(self) -> Sequence[tuple[str, str, str]]:
        spaces = ((thread, *each) for thread, namespaces in self.storage.items() for each in namespaces.items())
        return sorted(((thread, name, id) for thread, name, saved in spaces for id in saved), key=lambda key: key[2])

    def _stored_key(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        return None if key[0] == self._own_thread else key[0], *key[1:]

    def _write(self, table: str, rows: Sequence[tuple[Any, Any]]) -> None:
        if rows:
            self._files[_FOLDER + table] = ormsgpack.packb([(self._stored_key(key), value) for key, value in rows])

    def _rows(self, table: str) -> Sequence[tuple[Any, Any]]:
        rows = _tuples(ormsgpack.unpackb(data)) if (data := self._files.get(_FOLDER + table)) else ()
        return [((self._own_thread if key[0] is None else key[0], *key[1:]), value) for key, value in rows]


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
