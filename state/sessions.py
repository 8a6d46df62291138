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


def entry(type: str, data: Any, reason: str | None = None) -> dict[str, Any]:
    return {"type": type, "reason": reason, "data": codec.encode(data)}


def amend(
    session: str,
    *,
    new: bool = False,
    idle: bool = False,
    entries: list[dict[str, Any]] | None = None,
    model: str | None = None,
    edits: list[dict[str, Any]] | None = None,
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
        entries=entries,
        model=None if model is None else codec.encode_inline(model),
        edits=edits,
    )
