"""How far into a session's conversation a harness's own state reaches, and the exchanges that it has missed."""

import json
from dataclasses import replace
from typing import NamedTuple

from perdure.consumers.harnesses.turn import Turn
from perdure.state.common import codec
from perdure.state.model.exchanges import Exchange

_FILE = "known.json"


class Position(NamedTuple):
    """The state holds everything before this call of this response of the run."""

    run: str = ""
    turn: int = 0
    call: int = 0

    @classmethod
    def read(cls, turn: Turn) -> "Position":
        return cls(*json.loads(turn.state.get(_FILE, b"[]")))

    def write(self, turn: Turn) -> None:
        turn.state[_FILE] = codec.to_json(list(self))


WHOLE_RUN = 10**9


def missed(turn: Turn) -> list[Exchange]:
    """Appended messages, other agents' runs, and the part of a run that ended before the state had it."""
    known = Position.read(turn)
    exchanges = list(turn.__perdure__.history.started.values())
    at = next((index for index, each in enumerate(exchanges) if each.run == known.run), -1)
    later = [each for each in exchanges[at + 1 :] if each.taken and each.run != turn.ctx.run_id]
    rest = [each for each in exchanges[at].turns if each.number >= known.turn] if at >= 0 else []
    return [replace(exchanges[at], prompts=[], turns=rest)] * bool(rest) + later
