"""Compare an operation with the one that is stored under its name, and say how they differ."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from perdure.state.commands.nested import Operation
from perdure.state.common import checks, codec, handlers
from perdure.state.common.redaction import redact
from perdure.state.model.observations import race_of
from perdure.state.model.outcomes import Park
from perdure.state.model.recorded import Recorded
from perdure.state.model.records import Acceptable

_SHOWN_CHARS, _BEFORE_DIFFERENCE = 200, 60
_WAITS = {"sleep": "a sleep", "signal": "a wait for a signal", "timer": "a sleep or a wait for a signal"}
_ADVICE = "A value that can differ between entries, such as the time, must come from a ctx.step"

ChildInput = Callable[[str], Awaitable[Any]]


class _Version(NamedTuple):
    what: str
    values: Any = None


async def compare(
    workflow: str, name: str, operation: Operation, recorded: Recorded, child_input: ChildInput
) -> Park | None:
    """None if they differ only in how they were hashed, as in the order of a set."""
    if (memo := recorded.memos.get(operation.id)) is None:
        return None
    kind, input = recorded.kind(operation.id), operation.input
    if kind == operation.kind == "children":
        if (versions := await _differing_children(operation, recorded, child_input)) is None:
            return None
        stored, now = versions
    else:
        stored = _Version(_WAITS.get(kind, "a call of child runs"))
        now = _Version(_WAITS.get(operation.kind, "a call of child runs"))
        if kind == "step":
            stored = _step(recorded.step_input(operation.id))
        if operation.kind == "step":
            now = _step(input[1])
        if kind == operation.kind == "step" and not isinstance(input, list):
            return Park("mismatch", f"{workflow} has another kind of step as {checks.brief(name)}", cut=True)
        if kind == operation.kind and codec.matches(stored.values, now.values):
            return None
        if kind == "timer" and operation.kind in _WAITS:
            return None
    # A map that was cut while its inputs were being stored would end up with some of each version's.
    fits = kind == operation.kind and memo.get("loaded") == memo.get("total")
    fits = fits or ("entry" in memo and operation.kind != "children")
    was, is_now = _shown(stored, now)
    cure = "Deploy code that fits" + f", or keep what is stored: perdure parked accept {operation.lease.run}" * fits
    text = f"the code of {workflow} does not match its journal. {checks.brief(name)} was {was}, and is now {is_now}. "
    text += f"{_ADVICE}. {cure}" if kind == operation.kind else cure
    offer = Acceptable(operation=operation.id, digest=operation.digest)
    return Park("mismatch", redact(text), cut=True, acceptable=offer if fits else None)


def of_arguments(workflow: str, problem: Exception) -> Park:
    text = f"the code of {workflow} does not take the arguments that it started with: {problem}. Deploy code that does"
    return Park("mismatch", text, cut=True)


def of_patch(workflow: str, words: str, patch: str, run: str) -> Park:
    text = (
        f"the code of {workflow} does not match its journal. The run took the new way at a ctx.patched that this code "
        f"lacks, and would now take the old way too, with {words}. Deploy code that has the patch, or let it: "
        f"perdure parked accept {run}"
    )
    return Park("mismatch", text, cut=True, acceptable={"operation": patch})


def of_race(workflow: str, words: str, loser: str, run: str) -> Park:
    text = (
        f"the code of {workflow} does not match its journal. It would race again for {words}, which has lost to "
        "something that this code lacks. A timeout of asyncio's is known by the operation before it. Guard the change "
        f"with ctx.patched, or let the race have another winner: perdure parked accept {run}"
    )
    return Park("mismatch", text, cut=True, acceptable={"operation": race_of(loser)})


def _step(input: Any) -> _Version:
    if not isinstance(input, dict) or "args" not in input:
        return _Version("a step")
    return _Version("a step with the arguments", [*input["args"], *([input["kwargs"]] if "kwargs" in input else [])])


async def _differing_children(
    operation: Operation, recorded: Recorded, child_input: ChildInput
) -> tuple[_Version, _Version] | None:
    memo, (method, handler, inputs) = recorded.memos[operation.id], operation.input
    if (memo["handler"], memo["total"]) != (handler, len(inputs)):
        return _calls(memo["total"], memo["handler"]), _calls(len(inputs), handler)
    for index in range(memo["loaded"]):
        if index < memo["started"]:
            stored = await child_input(recorded.child(operation.id, index))
        else:
            stored = recorded.unstarted_input(operation.id, index)
        if not codec.matches(stored, inputs[index]):
            what = f"a call of the {handlers.parse(handler)} with" if method == "call" else f"a map with item {index}"
            return _Version(what, [stored]), _Version(what, [inputs[index]])
    return None


def _calls(count: int, handler: str) -> _Version:
    return _Version(f"{'a call' if count == 1 else f'{count:,} calls'} of the {handlers.parse(handler)}")


def _shown(*versions: _Version) -> list[str]:
    """Long values are shown from a little before their first difference."""
    one, other = texts = [
        "" if each.values is None else json.dumps(each.values, ensure_ascii=False, sort_keys=True)[1:-1]
        for each in versions
    ]
    same = next((at for at, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) > 1), None)
    same = min(len(one), len(other)) if same is None else same
    start = 0 if same < _SHOWN_CHARS - _BEFORE_DIFFERENCE else same - _BEFORE_DIFFERENCE
    shown = [
        "..." * (start > 0) + text[start : start + _SHOWN_CHARS] + "..." * (len(text) > start + _SHOWN_CHARS)
        for text in texts
    ]
    return [
        each.what if each.values is None else f"{each.what} ({codec.well_formed(text)})"
        for each, text in zip(versions, shown, strict=True)
    ]
