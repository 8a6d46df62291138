"""The windows that a first run shows, and the verdict on each drilled run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure.ops.drill.trace import Mark, Trap

HEADERS = ("STEP", "KILLED", "TOOL CALLS", "RECOVERY", "RUN", "CHECK", "VERDICT")
MOMENTS = {
    "before": "before the call",
    "during": "during the call",
    "stream": "mid stream",
    "waiting": "while waiting",
    "acted": "before the marker",
    "away": "with Redis away",
    "stored": "after the marker",
}


@dataclass
class Window:
    """One run of the drill. The first has no kill."""

    step: str
    killed: str
    calls: dict[str, int]
    """How often each tool, or step inside one, was started."""
    reused: int
    """Steps that had finished before the kill."""
    reconciled: list[str]
    """The reconcilers' answers: 'done' or 'not done'."""
    status: str
    """The run's, but 'held' if it is uncertain."""
    check: str
    violations: list[str] = field(default_factory=list)


@dataclass
class DrillReport:
    windows: list[Window]

    @property
    def violations(self) -> list[str]:
        return [f"{w.step}, {w.killed}: {violation}" for w in self.windows for violation in w.violations]

    def rows(self) -> Iterator[tuple[str, ...]]:
        for w in self.windows:
            recovery = [f"{w.reused} reused"] * bool(w.reused) + [f"reconciled: {answer}" for answer in w.reconciled]
            calls = " ".join(f"{name}={count}" for name, count in w.calls.items())
            yield w.step, w.killed, calls, ", ".join(recovery), w.status, w.check, "; ".join(w.violations) or "ok"

    def summary(self) -> str:
        held = sum(window.status == "held" for window in self.windows)
        missed = sum(window.killed.endswith("(not reached)") for window in self.windows)
        lines = [f"Windows: {len(self.windows) - 1}. Violations: {len(self.violations)}. Held for a person: {held}."]
        if held:
            lines.append("A held call is safe, but wakes someone up. Give its tool a reconciler.")
        if missed:
            lines.append(f"The agent went another way in {missed} runs, so their windows were not tested.")
        if self.windows[0].check == "none":
            lines.append("With no check of the outside world, a tool that is wrongly marked safe goes unnoticed.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n".join([*(" | ".join(row) for row in (HEADERS, *self.rows())), self.summary()])


def plan(marks: list[Mark]) -> list[tuple[Mark, Trap]]:
    """Every window of every step that the marks of an undisturbed run show."""
    by_step: dict[str, list[Mark]] = {}
    for mark in marks:
        by_step.setdefault(mark.step, []).append(mark)
    windows = []
    for step, own in by_step.items():
        calls = [mark for mark in own if mark.mode is None]
        shown = {"waiting"} if any(mark.outcome == "waiting" for mark in own) else set()
        if calls:
            streamed = any(mark.point == "stream" for mark in calls)
            shown |= {"before", "stream" if streamed else "during", "acted", "away", "stored"}
        half = (calls[1].time - calls[0].time) / 2 if len(calls) > 1 else 0.0
        windows += [(own[0], Trap(step, moment, half)) for moment in MOMENTS if moment in shown]
    return windows


def judge(marks: list[Mark], step: str, killed: str, status: str) -> Window:
    calls = [
        mark for mark in marks if mark.point == "call" and mark.mode is None and mark.name not in ("model", "harness")
    ]
    ended = [mark for mark in marks if mark.point == "acted" and mark.mode is None and mark.outcome == "done"]
    sprung = next((index for index, mark in enumerate(marks) if mark.point == "sprung"), 0)
    answers = [mark for mark in marks if (mark.point, mark.mode) == ("stored", "reconcile")]
    last_answers = {mark.key: mark.outcome for mark in answers if mark.outcome in ("done", "not_done")}
    repeated = Counter((mark.key, mark.label) for mark in ended if mark.never)
    return Window(
        step,
        killed,
        calls=dict(Counter(mark.tool for mark in calls)),
        reused=sum(mark.point == "stored" and mark.outcome in ("done", "error") for mark in marks[:sprung]),
        reconciled=[answer.replace("_", " ") for answer in last_answers.values()],
        status="held" if status == "uncertain" else status,
        check="none",
        violations=[
            f"{label} ran to its end {count} times, so its reconciler missed the effect"
            for (_, label), count in repeated.items()
            if count > 1
        ],
    )
