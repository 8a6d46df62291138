"""Reading and changing a session from outside its runs. `session` is the opaque form of its id."""

from dataclasses import dataclass
from typing import Any

from perdure.state.common import codec, identifiers
from perdure.state.model.documents import Stored
from perdure.state.model.usage import Usage, from_counters
from perdure.state.redis.scripts import Call


@dataclass(frozen=True)
class SessionState:
    head: str | None
    usage: Usage
    document: Stored


def read(session: str, *, document: str | None = None) -> Call[SessionState]:
    def parse(reply: list[Any]) -> SessionState:
        about = {name.decode(): value for name, value in zip(reply[0][::2], reply[0][1::2], strict=True)}
        return SessionState(reply[1].decode() or None, from_counters(about), Stored.read(reply[2], reply[3]))

    return Call(
        "read_session", parse, session=session, document=None if document is None else identifiers.opaque(document)
    )


def documents(session: str) -> Call[dict[str, Stored]]:
    def parse(reply: list[bytes]) -> dict[str, Stored]:
        fields = dict(zip(reply[::2], reply[1::2], strict=True))
        found = {
            codec.decode(payload)["name"]: Stored.read(payload, fields[field + b":revision"])
            for field, payload in fields.items()
            if b":" not in field
        }
        return dict(sorted(found.items()))

    return Call("read_documents", parse, session=session)
