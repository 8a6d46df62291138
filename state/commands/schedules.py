"""The transitions that fire schedules."""

from perdure.state.commands.client import Submission
from perdure.state.common.checks import millis
from perdure.state.redis.scripts import Call, ignore


def tick(
    schedule: str, *, at: float | None = None, submission: Submission | None = None, alone: bool = False
) -> Call[tuple[float, str]]:
    """Returns the time of the schedule's latest tick, and what became of this one."""
    return Call(
        "tick",
        lambda reply: (reply[0] / 1000, reply[1].decode()),
        schedule=schedule,
        tick=None if at is None else millis(at),
        alone=alone,
        **(submission.fields() if submission else {}),
    )


def expect_tick(schedule: str, handler: str, at: float) -> Call[None]:
    return Call("expect_tick", ignore, schedule=schedule, handler=handler, at=millis(at))
