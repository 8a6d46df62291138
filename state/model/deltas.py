"""What a session's live channel carries. An empty message says that the journal has grown, or a stream has begun."""

from typing import NamedTuple

from perdure.state.model.leases import Lease


class Shown(NamedTuple):
    """A delta that may not be stored yet. One with no text says that the stream is stored up to `offset`."""

    stream: str
    offset: int
    """How many characters of any kind came before it."""
    kind: str = ""
    text: str = ""


def stream_name(lease: Lease) -> str:
    return f"{lease.run}:{lease.step}@{lease.record['intent']}"
