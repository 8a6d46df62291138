"""Before a call starts: run its hook, compute its business key, and decide whether it needs approval."""

from typing import Any

from perdure.consumers.definitions.callback_binding import CallbackBinding
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import ask
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.errors import ToolError
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.state.common import checks, codec
from perdure.state.model.events import Asked
from perdure.state.model.outcomes import Outcome, Prechecked
from perdure.state.model.status_text import by_whom
from perdure.state.queries import runs as run_queries


class PrecheckAttempt(FunctionAttempt):
    __slots__ = ()

    async def run(self, target: Target, values: dict[str, Any], context: Context) -> Outcome:
        match self.lease.record.get("approval", {}).get("decision"):
            case "denied":
                note = self.lease.given()
                return self.failed(f"The call was denied{by_whom(note['by'], note['reason'])}, and was not made.")
            case "expired":
                return self.failed("Nobody approved the call in time, so it was not made.")
        return await self.call(self._precheck, (target, values, context), {})

    def returned(self, value: Any) -> Outcome:
        assert isinstance(value, Prechecked)
        return value

    async def _precheck(self, target: Target, values: dict[str, Any], context: Context) -> Prechecked:
        tool, input = self.tool, None
        if target.hooks.before_tool:
            given = await ask(self.runtime.threads, target.hooks.before_tool, context, tool.name, self.lease.input())
            input = self.lease.input() if given is None else codec.plain_input(given, "What before_tool gave")
            try:
                values = target.values(self.lease, input)
            except BadArguments as problem:
                raise ToolError(
                    f"The arguments that before_tool gave for {tool.name} are not valid: {problem}"
                ) from None
        # Taken first, because the functions below could change the values in place.
        final, private = _shown(target, values), values.keys() - target.public(values).keys()
        key = target.key and await self._ask(target.key, values, context)
        if not isinstance(key, str | None) or key == "":
            raise ToolError(f"key= of {tool.name} gave {checks.brief(key)}: it must give text, or None for no key.")
        needed = await self._ask(target.approval, values, context) if target.approval else tool.approval
        if needed is None:
            raise ToolError(f"approval= of {tool.name} gave None: it must give True or False.")
        again = _shown(target, target.values(self.lease, input)) if needed else None
        if needed and codec.fingerprint(final) != codec.fingerprint(again):
            raise ToolError(
                f"The arguments of {tool.name} differ each time they are validated, so they cannot be approved. "
                "Move defaults such as a new id or the time into the tool's body."
            )
        approved_as = await self._approved_as(final, private) if needed else None
        return Prechecked(key, final if needed else None, tool.approval_timeout, input, approved_as)

    async def _approved_as(self, final: Any, private: set[str]) -> str | None:
        """The first release asked with a model's sets in any order, and with the values that are `private` today."""
        request = self.lease.record.get("approval")
        if not request or request.get("decision") != "approved" or request["digest"] == codec.fingerprint(final):
            return None
        async for entry in run_queries.run_journal(self.runtime.pipeline, self.lease.run):
            if isinstance(entry.event, Asked) and entry.event.hash == request["digest"]:
                asked = entry.data if isinstance(entry.data, dict) else {}
                shown = {name: value for name, value in asked.items() if name not in private}
                return request["digest"] if codec.matches(shown, final) else None
        return None

    async def _ask(self, callback: CallbackBinding, values: dict[str, Any], context: Context) -> Any:
        args, kwargs = callback.arrange(values, context)
        return await ask(self.runtime.threads, callback.function, *args, **kwargs)


def _shown(target: Target, values: dict[str, Any]) -> Any:
    return codec.plain_result(target.public(values))[0]
