"""Before a call starts: run its hook, compute its business key, and decide whether it needs approval."""

import copy
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from perdure.consumers.definitions.callback_binding import CallbackBinding
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import ask
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.errors import ToolError
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.state.common import checks, codec
from perdure.state.model import edits
from perdure.state.model.events import Asked
from perdure.state.model.outcomes import Outcome, Prechecked
from perdure.state.model.status_text import by_whom
from perdure.state.queries import runs as run_queries

_FIELDS_CHECKED = 20


class _Prepared(NamedTuple):
    """A call's arguments after its hook."""

    input: Any
    values: dict[str, Any]
    shown: Any
    """As a request shows them. Taken first, because a callback could change the values in place."""
    private: set[str]


class PrecheckAttempt(FunctionAttempt):
    __slots__ = ()

    async def run(self, target: Target, values: dict[str, Any], context: Context) -> Outcome:
        match self.lease.record.get("approval", {}).get("decision"):
            case "denied":
                note = self.lease.given()
                return self.failed(f"The call was denied{by_whom(note['by'], note['reason'])}, and was not made.")
            case "expired":
                return self.failed("Nobody approved the call in time, so it was not made.")
            case "edited":
                return await self.call(self._precheck_edit, (target, values, context), {})
        return await self.call(self._precheck, (target, values, context), {})

    def returned(self, value: Any) -> Outcome:
        assert isinstance(value, Prechecked)
        return value

    async def _precheck(self, target: Target, values: dict[str, Any], context: Context) -> Prechecked:
        return await self._judge(target, await self._prepare(target, self.lease.input(), context, values), context)

    async def _precheck_edit(self, target: Target, values: dict[str, Any], context: Context) -> Prechecked:
        """The edit goes through the hook like the call itself, and is approved if the tool gets what was meant."""
        edit, asked = self.lease.given()["arguments"], await self._prepare(target, self.lease.input(), context, values)
        try:
            meant = _shown(target, target.values(self.lease, asked.input | edit))
            self._check_fields(target, asked, edit, meant)
        except BadArguments as problem:
            refusal = f"The edited arguments are not valid, so none of the edit was taken: {problem}"
            return await self._judge(target, asked, context, refusal)
        call, why = await self._prepare(target, edited := self.lease.input() | edit, context), None
        digest = self.lease.record["approval"]["digest"]
        if codec.fingerprint(asked.shown) != digest and not await self._was_asked_as(digest, asked):
            why = "The call's other arguments have changed since they were approved."
        elif codec.fingerprint(call.shown) != codec.fingerprint(meant):
            why = "The hook before_tool has changed the edited arguments."
        return replace(await self._judge(target, call, context, why), edited=edited, input=call.input)

    def _check_fields(self, target: Target, asked: _Prepared, edit: dict[str, Any], meant: Any) -> None:
        """A model drops a misspelt field and fills in a missing one, so the tool would get what nobody has seen."""
        for path, is_given in islice(edits.surprises(edit, asked.shown, meant), _FIELDS_CHECKED):
            place = ".".join(map(str, path))[:200]
            if not is_given:
                raise BadArguments(f"{place} is left out, which would reset it. Give the whole of {path[0]}")
            try:
                other = _shown(target, target.values(self.lease, asked.input | edits.without(edit, path)))
            except BadArguments:
                continue
            if path[1:] and other == meant:
                raise BadArguments(f"{place}: there is no such field")

    async def _prepare(
        self, target: Target, input: Any, context: Context, values: dict[str, Any] | None = None
    ) -> _Prepared:
        """`values` are the input's, if it has been validated."""
        name, whose = self.tool.name, "The edited arguments"
        if hook := target.hooks.before_tool:
            given = await ask(self.runtime.threads, hook, context, name, copy.deepcopy(input))
            input = input if given is None else codec.plain_input(given, "What before_tool gave")
            values, whose = None, "The arguments that before_tool gave"
        try:
            values = target.values(self.lease, input) if values is None else values
        except BadArguments as problem:
            raise ToolError(f"{whose} for {name} are not valid: {problem}") from None
        return _Prepared(input, values, _shown(target, values), values.keys() - target.public(values).keys())

    async def _judge(self, target: Target, call: _Prepared, context: Context, problem: str | None = None) -> Prechecked:
        """With a `problem`, the call asks again in any case."""
        tool = self.tool
        key = target.key and await self._ask(target.key, call.values, context)
        if not isinstance(key, str | None) or key == "":
            raise ToolError(f"key= of {tool.name} gave {checks.brief(key)}: it must give text, or None for no key.")
        needed = await self._ask(target.approval, call.values, context) if target.approval else tool.approval
        if needed is None:
            raise ToolError(f"approval= of {tool.name} gave None: it must give True or False.")
        checked = Prechecked(key, None, tool.approval_timeout, call.input if target.hooks.before_tool else None)
        if not (needed or problem):
            return checked
        if (digest := codec.fingerprint(call.shown)) != codec.fingerprint(
            _shown(target, target.values(self.lease, call.input))
        ):
            raise ToolError(
                f"The arguments of {tool.name} differ each time they are validated, so they cannot be approved. "
                "Move defaults such as a new id or the time into the tool's body."
            )
        request = self.lease.record.get("approval")
        earlier = request["digest"] if request and request.get("decision") == "approved" else digest
        approved_as = earlier if earlier != digest and await self._was_asked_as(earlier, call) else None
        return replace(checked, arguments=call.shown, approved_as=approved_as, problem=problem)

    async def _was_asked_as(self, digest: str, call: _Prepared) -> bool:
        """The first release asked with a model's sets in any order, and with the values that are private today."""
        async for entry in run_queries.run_journal(self.runtime.pipeline, self.lease.run):
            if isinstance(entry.event, Asked) and entry.event.hash == digest:
                asked = entry.data if isinstance(entry.data, dict) else {}
                return codec.matches(
                    {name: each for name, each in asked.items() if name not in call.private}, call.shown
                )
        return False

    async def _ask(self, callback: CallbackBinding, values: dict[str, Any], context: Context) -> Any:
        args, kwargs = callback.arrange(values, context)
        return await ask(self.runtime.threads, callback.function, *args, **kwargs)


def _shown(target: Target, values: dict[str, Any]) -> Any:
    return codec.plain_result(target.public(values))[0]
