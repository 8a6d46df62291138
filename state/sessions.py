"""Reading and changing a session from outside its runs. `session` is the opaque form of its id."""

from dataclasses import dataclass
from typing import Any

from perdure.state import codec, keys
from perdure.state.documents import Stored
from perdure.state.scripts import Call
from perdure.state.usage import Usage, from_counters


@dataclass(frozen=True)
class SessionState:
    head: str | None
    usage: Usage
    document: Stored


def read(session: str, *, document: str | None = None) -> Call[SessionState]:
    def parse(reply: list[Any]) -> SessionState:
        about = {name.decode(): value for name, value in zip(reply[0][::2], reply[0][1::2], strict=True)}
        return SessionState(reply[1].decode() or None, from_counters(about), Stored.read(reply[2], reply[3]))

    return Call("read_session", parse, session=session, document=None if document is None else keys.opaque(document))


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


def entry(type: str, data: Any, reason: str | None = None) -> dict[str, Any]:
    return {"type": type, "reason": reason, "data": codec.encode(data)}


def amend(
    session: str,
    *,
    new: bool = False,
    idle: bool = False,
    source: str | None = None,
    entries: list[dict[str, Any]] | None = None,
    model: str | None = None,
    edits: list[dict[str, Any]] | None = None,
    files: list[dict[str, Any]] | None = None,
) -> Call[str]:
    """A `model` of '' stands for the agent's own."""
    if model is not None:
        entries = [*(entries or ()), entry("model", model or None)]
    return Call(
        "amend",
        bytes.decode,
        session=session,
        token=keys.new_token(),
        new=new,
        idle=idle,
        source=source,
        entries=entries,
        model=None if model is None else codec.encode_inline(model),
        edits=edits,
        files=files,
    )
