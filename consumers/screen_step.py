"""Before a call starts: find its business key, and whether it needs approval."""

import asyncio
import inspect
from typing import Any

from perdure.consumers.attempt import Attempt
from perdure.consumers.companion import Companion
from perdure.consumers.context import Context
from perdure.consumers.errors import ToolError
from perdure.consumers.target import Target
from perdure.consumers.tool import is_async
from perdure.state import checks, codec
from perdure.state.outcomes import Outcome, Screened
from perdure.state.wording import by_whom


class ScreenAttempt(Attempt):
    __slots__ = ()

    async def run(self, target: Target, values: dict[str, Any], context: Context) -> Outcome:
        match self.lease.record.get("approval", {}).get("decision"):
            case "denied":
                note = self.lease.given()
                return self.failed(f"The call was denied{by_whom(note['by'], note['reason'])}, and was not made.")
            case "expired":
                return self.failed("Nobody approved the call in time, so it was not made.")
        return await self.call(self._screen, (target, values, context), {})

    def returned(self, value: Any) -> Outcome:
        assert isinstance(value, Screened)
        return value

    async def _screen(self, target: Target, values: dict[str, Any], context: Context) -> Screened:
        tool = self.tool
        # Taken first, because the functions below could change the values in place.
        final = codec.plain_result(values)[0]
        key = target.key and await self._ask(target.key, values, context)
        if not isinstance(key, str | None) or key == "":
            raise ToolError(f"key= of {tool.name} gave {checks.brief(key)}: it must give text, or None for no key.")
        needed = await self._ask(target.approval, values, context) if target.approval else tool.approval
        if needed is None:
            raise ToolError(f"approval= of {tool.name} gave None: it must give True or False.")
        if needed and codec.fingerprint(final) != codec.fingerprint(codec.plain_result(target.values(self.lease))[0]):
            raise ToolError(
                f"The arguments of {tool.name} differ each time they are validated, so they cannot be approved. "
                "Move defaults such as a new id or the time into the tool's body."
            )
        return Screened(key, final if needed else None, tool.approval_timeout)

    async def _ask(self, companion: Companion, values: dict[str, Any], context: Context) -> Any:
        args, kwargs = companion.arrange(values, context)
        if is_async(companion.function):
            return await companion.function(*args, **kwargs)
        answer = await asyncio.wrap_future(self.runtime.threads.submit(companion.function, *args, **kwargs))
        return await answer if inspect.isawaitable(answer) else answer
