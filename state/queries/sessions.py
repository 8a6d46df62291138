"""Read a session's documents and counters. `session` is the opaque form of its id."""

from typing import NamedTuple

from perdure.state.common import codec
from perdure.state.model.documents import Stored
from perdure.state.model.usage import StoredCounters, Usage, from_counters
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Hashed


class StoredSession(NamedTuple):
    head: str
    """Its last journal entry, or ''."""
    counters: StoredCounters
    payload: bytes
    """Of the document that was asked for."""
    revision: bytes

    @property
    def usage(self) -> Usage:
        return from_counters(self.counters._asdict())

    @property
    def document(self) -> Stored:
        return Stored.read(self.payload, self.revision)


@script("queries.session")
def read(session: str, *, document: Hashed | None = None) -> Call[StoredSession]: ...
@script("queries.documents")
def _documents(session: str) -> Call[dict[bytes, bytes]]: ...


def documents(session: str) -> Call[dict[str, Stored]]:
    def parse(fields: dict[bytes, bytes]) -> dict[str, Stored]:
        found = {
            codec.decode(payload)["name"]: Stored.read(payload, fields[field + b":revision"])
            for field, payload in fields.items()
            if b":" not in field
        }
        return dict(sorted(found.items()))

    return _documents(session).then(parse)
