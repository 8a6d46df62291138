"""One attempt at a wrapped program's run.

The program is given a response only once that is stored, and each of its calls only once the call's intent is. Its next
request shows how the call ended, and that commits with the workspace and the program's transcript. So after a crash the
program is started on a transcript that ends at a result, and is given the rest from the journal.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from ssl import SSLContext
from typing import Any

import httpx2

from perdure.consumers import compaction, models
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.harnesses.base import Replay, Response, Result
from perdure.consumers.harnesses.gateway import Asked
from perdure.consumers.harnesses.known import WHOLE_RUN, Known, missed
from perdure.consumers.harnesses.program import WIRES, Program
from perdure.consumers.harnesses.provider import TOO_LONG, Provider
from perdure.consumers.harnesses.running import SESSION_FOLDER, Running
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.harnesses.wires import GO_ON, STAND_IN, Json, Reply
from perdure.consumers.workspaces.base import CommandResult
from perdure.consumers.workspaces.disk import TooMuch
from perdure.state import codec
from perdure.state.exchanges import ToolCall

_START_SECONDS = 120.0
_SPARE_SECONDS = 10.0
_MOST_ASIDES = 200
_NOT_SEEN = "[The program summarised this call's result before it could be recorded.]"


Give = Callable[[list[Json], ToolCall], Awaitable[Result]]


class _Ended(Exception):
    def __init__(self, how: CommandResult) -> None:
        self.how = how


class Driver:
    def __init__(self, harness: Program, turn: Turn) -> None:
        self._harness, self._turn, self._operations = harness, turn, turn._operations
        self._wire = WIRES[harness.provider]
        self._provider = Provider(self._wire, harness._address(), harness._credentials())
        self._running = Running(harness, turn, self._arrived)
        self._requests: asyncio.Queue[Asked] = asyncio.Queue()
        self._asides: list[asyncio.Task[None]] = []
        self._aside_names: Counter[str] = Counter()
        self._awaited: str | None = None
        self._result: tuple[str, bool] | None = None
        self._asked: Asked
        """The request that the program waits on."""
        self._follows: dict[str, str] = {}
        for earlier in (each for exchange in turn._history.started.values() for each in exchange.turns):
            self._note_order(earlier.calls())

    async def run(self) -> str:
        known = Known.read(self._turn)
        resumes = known.run == self._turn.ctx.run_id
        async with (
            httpx2.AsyncClient(verify=_trusted()) as self._client,
            self._running.started(GO_ON if resumes else self._prompt()) as self._ending,
        ):
            try:
                await self._first_request()
                return await self._converse(known if resumes else Known())
            except _Ended as ended:
                raise Transient(self._explained(ended.how)) from None
            finally:
                for task in self._asides:
                    task.cancel()

    async def _converse(self, known: Known) -> str:
        for number in range(1, WHOLE_RUN):
            try:
                response = await self._operations.request(partial(self._forward, self._asked), self._gate(self._asked))
            except ToolError as refusal:
                if not str(refusal).startswith(TOO_LONG):
                    raise
                if number >= known.turn:
                    await self._have_it_compact(refusal)
                continue
            self._note_order(response.calls)
            reply = Reply(**response.data)
            for index, (call, parts) in enumerate(zip(response.calls, self._pieces(reply), strict=False), 1):
                if (number, index) >= (known.turn, known.call):
                    last = index == len(response.calls)
                    after = Known(self._turn.ctx.run_id, number + last, 1 if last else index + 1)
                    await self._make(call, partial(self._give, reply, index, after), parts)
            if not response.calls and number >= known.turn and await self._concludes(reply):
                return response.text
        raise AssertionError("max_turns comes first")

    def _prompt(self) -> str:
        turn, lines = self._turn, []
        if exchanges := missed(turn):
            lines.append(f"[Meanwhile, in this conversation:]\n{compaction.transcript(None, exchanges)}\n[Now:]")
        lines.append(turn.prompt)
        for number, file in enumerate(turn.files, 1):
            name = "".join(char if char.isalnum() or char in ".-" else "_" for char in file.name or file.media_type)[
                -60:
            ]
            turn.state[SESSION_FOLDER + (path := f"attachments/{turn.ctx.run_id}-{number}-{name}")] = file.data
            lines.append(f"[Attached: ~/{path}]")
        return "\n".join(lines).strip() or "[An empty message.]"

    async def _first_request(self) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                self._asked = await self._next()
        except TimeoutError:
            raise Transient(f"{self._harness._command} made no request within {_START_SECONDS:g} s") from None
        except _Ended as ended:
            if ended.how.exit_code is None or ended.how.exit_code > 128:
                raise
            raise ToolError(f"Before its first request, {self._explained(ended.how)}") from None

    async def _make(self, call: ToolCall, give: Give, parts: list[Json]) -> None:
        harness, offered = self._harness, self._wire.tool_names(self._asked.body)
        name = call.name.removeprefix(harness._prefix)
        if call.name.startswith(harness._prefix) and name in harness.tools:
            self._running.gateway.result = await self._operations.make(call, None, "never", name=name)
            await self._running.write_workspace()
            await give(parts, call)
            return
        given, broken = False, None

        async def own() -> Result:
            nonlocal given, broken
            given, limit = True, harness._place.timeout + _SPARE_SECONDS
            try:
                async with asyncio.timeout(limit):
                    return await give(parts, call)
            except TimeoutError:
                broken = f"it passed its limit of {harness._place.timeout:g} s"
            except TooMuch as error:
                broken = f"it left {error} in the workspace"
            except _Ended as ended:
                if not (broken := ended.how.stopped):
                    broken = self._explained(ended.how)
                    raise ConnectionError(broken) from None
            undone = " Its changes to files were undone." * harness._place._journaled
            return Result(
                f"The call was stopped: {broken}.{undone}" + " It may have had effects." * (not harness._place._sealed),
                False,
            )

        replay: Replay = "safe" if harness._place._sealed or call.name in harness._readers else "never"
        known = call.name in (each.replace("/", "__") for each in offered)
        timeout = harness._place.timeout + harness.timeout
        result = await self._operations.make(call, own, replay, known=known, timeout=timeout)
        if broken:
            raise Transient(f"{harness._command} is started again, because {broken}")
        if not given:
            await self._give_recorded(call, give, parts, result, offered)

    async def _give_recorded(
        self, call: ToolCall, give: Give, parts: list[Json], result: Result, offered: list[str]
    ) -> None:
        """The call has its outcome, so the program must be told of it without making it."""
        if (stand_in := next((name for name in offered if name.endswith(STAND_IN)), None)) is None:
            raise Transient(f"{self._harness._command} has not loaded perdure's tools")
        self._running.gateway.result = result
        swapped = [
            self._wire.as_call_of(part, stand_in, {"original": json.dumps(part)}) if self._wire.call_in(part) else part
            for part in parts
        ]
        await give(swapped, call)

    async def _give(self, reply: Reply, index: int, after: Known, parts: list[Json], call: ToolCall) -> Result:
        """Let the program make one call, and wait until it has."""
        self._awaited, self._result = call.id, None
        self._asked.reply(b"".join(self._wire.stream(parts, reply.about, index)))
        self._asked = await self._next()
        self._running.gateway.result = None
        await self._running.read_workspace()
        if await self._running.read_session(call.id):
            after.write(self._turn)
        text, ok = self._result or (_NOT_SEEN, True)
        return Result(text, ok)

    async def _concludes(self, reply: Reply) -> bool:
        """A program may go on after a response with no calls, as when a hook tells it to."""
        self._asked.reply(b"".join(self._wire.stream(reply.parts, reply.about, 1)))
        try:
            self._asked = await self._next()
        except _Ended as ended:
            # OpenCode ends with 1 if it has recovered from an error.
            if ended.how.exit_code not in (0, 1):
                raise
            await self._running.read_workspace()
            await self._running.read_session(None)
            Known(self._turn.ctx.run_id, WHOLE_RUN).write(self._turn)
            return True
        return False

    async def _have_it_compact(self, refusal: ToolError) -> None:
        self._refuse(self._asked, str(refusal).removeprefix(TOO_LONG))
        try:
            self._asked = await self._next()
        except _Ended:
            raise refusal from None

    def _pieces(self, reply: Reply) -> list[list[Json]]:
        """One for each call. All that is not a call goes with the first."""
        calls = [part for part in reply.parts if self._wire.call_in(part)]
        return [
            [part for part in reply.parts if not self._wire.call_in(part)] + calls[:1],
            *([each] for each in calls[1:]),
        ]

    async def _next(self) -> Asked:
        arrival = asyncio.Task(self._requests.get())
        try:
            await asyncio.wait([arrival, self._ending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            arrival.cancel()
        if self._ending.done():
            raise _Ended(self._ending.result())
        return arrival.result()

    def _arrived(self, asked: Asked) -> None:
        if self._awaited is not None and self._result is None:
            self._result = self._wire.result_in(asked.body, self._awaited)
        latest = json.dumps(asked.body[self._wire.conversation][-2:])
        if self._wire.tool_names(asked.body) and not any(words in latest for words in self._harness._summary_prompts):
            self._requests.put_nowait(asked)
        elif len(self._asides) < _MOST_ASIDES:
            self._asides.append(asyncio.Task(self._aside(asked)))
        else:
            self._refuse(asked, "The program has made too many requests of its own.")

    async def _aside(self, asked: Asked) -> None:
        """Such as for a summary. Whatever calls its response has are dropped, since they would have no intent."""
        name = f"request {codec.fingerprint(asked.body[self._wire.conversation])[:12]}"
        self._aside_names[name] += 1
        forward = partial(self._forward, asked, aside=True)
        try:
            response = await self._operations.aside(f"{name} {self._aside_names[name]}", forward, self._gate(asked))
        except ToolError as refusal:
            return self._refuse(asked, str(refusal).removeprefix(TOO_LONG))
        reply = Reply(**response.data)
        asked.reply(
            b"".join(self._wire.stream([part for part in reply.parts if not self._wire.call_in(part)], reply.about, 1))
        )

    async def _forward(self, asked: Asked, *, aside: bool = False) -> Response:
        def tell(text: str, thinking: bool) -> None:
            if text and not aside:
                self._turn.emit(text, thinking=thinking)

        body = self._wire.restore(asked.body, self._follows)
        reply = await self._provider.ask(self._client, body, asked.headers, asked.query, tell)
        usage = self._provider.usage(reply, str(body.get("model")), self._harness.prices)
        if aside:
            return Response(usage=usage, data=vars(reply))
        text, thinking = ("".join(self._wire.words_in(part)[kind] for part in reply.parts) for kind in (0, 1))
        return Response(text, list(filter(None, map(self._wire.call_in, reply.parts))), thinking, usage, vars(reply))

    def _gate(self, asked: Asked) -> dict[str, Any]:
        model, provider = str(asked.body.get("model")), self._provider
        identity = f"{model} {provider.base_url} {provider.credentials}"
        return models.gate(
            [f"{self._harness.provider}:{model}", model], identity, self._operations._runtime.model_limits
        )

    def _note_order(self, calls: Sequence[ToolCall]) -> None:
        self._follows |= {later.id: earlier.id for earlier, later in pairwise(calls)}

    def _refuse(self, asked: Asked, why: str) -> None:
        error = {
            "type": "invalid_request_error",
            "code": "context_length_exceeded" * ("context" in why) or None,
            "message": why,
        }
        asked.reply(json.dumps({"type": "error", "error": error}).encode(), 400)

    def _explained(self, how: CommandResult) -> str:
        ending = f"was stopped, because {how.stopped}" if how.stopped else f"ended with exit code {how.exit_code}"
        return f"{self._harness._command} {ending}" + f": {how.output}" * bool(how.output)


@cache
def _trusted() -> SSLContext:
    return httpx2.create_ssl_context()
