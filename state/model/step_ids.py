"""Where in a run's conversation a step stands, by its id.

An agent's third request is `3`, and that response's first call `3.1`. A harness is one step, `1`, inside which they are
`1.r3` and `1.r3c1`. The approval of a call that the harness makes itself is `1.r3a1`.
"""

import re
from typing import NamedTuple

_OWN = re.compile(r"(\d+)(?:()\.(\d{1,9}))?")
_WRAPPED = re.compile(r"1\.r(\d+)(?:(a?)c?(\d+))?")


class Place(NamedTuple):
    turn: int
    call: int | None
    approval: bool
    wrapped: bool


def place_of(step: str) -> Place | None:
    """None for a `ctx.step` or a compensation."""
    if (found := _OWN.fullmatch(step) or _WRAPPED.fullmatch(step)) is None:
        return None
    return Place(int(found[1]), int(found[3]) if found[3] else None, bool(found[2]), found.re is _WRAPPED)


def wrapped(turn: int, call: int | None = None, *, approval: bool = False) -> str:
    return f"1.r{turn}" + ("" if call is None else f"{'a' if approval else 'c'}{call}")


def call_of(request: str, number: int) -> str:
    return f"{request}{'c' if 'r' in request else '.'}{number}"
