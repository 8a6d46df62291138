"""One attempt at a wrapped program's run.

The program is given a response only once that is stored, and each of its calls only once the call's intent is. Its next
request shows how the call ended, and that commits with the workspace and the program's transcript. So after a crash the
program is started on a transcript that ends at a result, and is given the rest from the journal.
"""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from ssl import SSLContext
from typing import NamedTuple

import httpx2

from perdure.consumers.errors import ContextExceeded, ToolError, Transient
from perdure.consumers.harnesses.attempts import WrongSurroundings
from perdure.consumers.harnesses.base import Replay, Response, Result
from perdure.consumers.harnesses.position import WHOLE_RUN, Position, missed
from perdure.consumers.harnesses.programs.gateway import GatewayRequest
from perdure.consumers.harnesses.programs.provider import Provider
from perdure.consumers.harnesses.programs.running import SESSION_FOLDER, ProgramProcess
from perdure.consumers.harnesses.programs.spec import ProgramSpec
from perdure.consumers.harnesses.programs.wires import GO_ON, STAND_IN, Json, Reply
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.llm import compaction, judgement, models
from perdure.consumers.workspaces.base import CommandResult
from perdure.consumers.workspaces.disk import TooMuch
from perdure.state.common import codec
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.records import ModelGates

_START_SECONDS = 120.0
_SPARE_SECONDS = 10.0
_SEND_SECONDS = 0.05
_MOST_ASIDES = 200
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_NOT_SEEN = "[The program summarised this call's result before it could be recorded.]"


class SingleCall(NamedTuple):
    """One call of a response, as a response of its own."""

    call: ToolCall
    number: int
    parts: list[Json]
    about: Json
    after: Position
    """The transcript's position once the call has ended."""


class Exited(Exception):
    def __init__(self, how: CommandResult) -> None:
        self.how = how


class Driver:
    def __init__(self, harness: Harness, spec: ProgramSpec, turn: Turn) -> None:
        self._harness, self._turn, self._operations = harness, turn, turn.__perdure__
        self._spec, self._traits, self._wire, self._backend = spec, spec.traits, spec.wire, spec.workspace.__perdure__
        self._provider = Provider(spec.wire, spec.address, spec.credentials)
        self._running = ProgramProcess(spec, turn, self._arrived)
        self._requests: asyncio.Queue[GatewayRequest] = asyncio.Queue()
        self._asides: list[asyncio.Task[None]] = []
        self._aside_names: Counter[str] = Counter()
        self._given: SingleCall | None = None
        self._broken: str | None = None
        self._limit: asyncio.Timeout | None = None
        self._result: tuple[str, bool] | None = None
        self._asked: GatewayRequest
        """The request that the program waits on."""
        self._follows: dict[str, str] = {}
        for earlier in (each for exchange in self._operations.history.started.values() for each in exchange.turns):
            self._note_order(earlier.calls())

    async def run(self) -> str:
        known = Position.read(self._turn)
        resumes = known.run == self._turn.ctx.run_id
        async with (
            httpx2.AsyncClient(verify=_trusted()) as self._client,
            self._running.started(GO_ON if resumes else self._prompt()) as self._ending,
        ):
            try:
                await self._first_request()
                return await self._converse(known if resumes else Position())
            except Exited as ended:
                raise Transient(self._explained(ended.how)) from None
            except (TooMuch, OSError) as error:
                # Something that it left running has changed the disk between calls.
                raise Transient(f"its disk could not be kept in step with the session: {error}") from None
            finally:
                for task in self._asides:
                    task.cancel()

    async def _converse(self, known: Position) -> str:
        begun = ""
        for number in range(1, WHOLE_RUN):
            try:
                response = await self._operations.request(partial(self._forward, self._asked), self._gate(self._asked))
            except ContextExceeded as refusal:
                if number >= known.turn:
                    await self._have_it_compact(refusal)
                continue
            self._note_order(response.calls)
            reply = Reply(**response.data)
            for piece in self._pieces(number, response, reply):
                if (number, piece.number) >= (known.turn, known.call):
                    await self._make(piece, self._finish_reason(reply))
            if not response.calls and number >= known.turn and await self._concludes(reply):
                return "" if response.verdict == "empty" else begun + response.text
            begun = begun + response.text if response.verdict == "paused" else ""
        raise AssertionError("max_turns comes first")

    def _prompt(self) -> str:
        turn, lines = self._turn, []
        if exchanges := missed(turn):
            lines.append(f"[Meanwhile, in this conversation:]\n{compaction.transcript(None, exchanges)}\n[Now:]")
        lines.append(turn.prompt)
        for number, file in enumerate(turn.files, 1):
            name = re.sub(r"[^\w.-]", "_", file.name or file.media_type, flags=re.ASCII)[-60:]
            turn.state[SESSION_FOLDER + (path := f"attachments/{turn.ctx.run_id}-{number}-{name}")] = file.data
            lines.append(f"[Attached: ~/{path}]")
        return "\n".join(lines).strip() or "[An empty message.]"

    async def _first_request(self) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                self._asked = await self._next()
        except TimeoutError:
            raise Transient(f"{self._traits.command} made no request within {_START_SECONDS:g} s") from None
        except Exited as ended:
            if ended.how.exit_code is None or ended.how.exit_code > 128:
                raise
            raise WrongSurroundings(f"Before its first request, {self._explained(ended.how)}") from None
        if not self._stand_in(self._asked):
            raise Transient(f"{self._traits.command} has not loaded perdure's tools")
        if unknown := self._harness.approve - set(offered := self._offered()):
            raise WrongSurroundings(
                f"approve= of {self._harness.name} names {min(unknown)!r}, which {self._traits.command} does not "
                f"offer its model. It has: {', '.join(name for name in offered if not name.endswith(STAND_IN))}."
            )

    async def _make(self, piece: SingleCall, reason: str | None) -> None:
        harness, call = self._harness, piece.call
        # By its reason, since the first release stored responses with no verdict.
        if reason and judgement.ending_of(reason) not in ("whole", "paused"):
            why = f"The response was stopped early ({reason[:40]}), so this call may be incomplete. It was not run."
            # Some programs end at the provider's reason, before they have told the model.
            whole = piece._replace(about=piece.about | self._wire.ends_with_calls)
            await self._give_recorded(whole, await self._operations.refuse(call, why))
            return
        name = call.name.removeprefix(self._traits.prefix)
        if call.name.startswith(self._traits.prefix) and name in harness.tools:
            result = await self._operations.make(call, None, "never", name=name)
            await self._running.write_workspace()
            # A program may refuse arguments that the tool took. The next attempt leaves it no such choice.
            await (self._give if self._turn.ctx.attempt == 1 else self._give_recorded)(piece, result)
            return
        (replay, seconds), known = self._policy(call), call.name in self._offered()
        result = await self._operations.make(
            call,
            partial(self._own_call, piece, replay, seconds),
            replay,
            known=known,
            timeout=seconds + harness.timeout,
        )
        if self._broken:
            raise Transient(f"{self._traits.command} is started again, because {self._broken}")
        if self._given is not piece:
            await self._give_recorded(piece, result)

    def _policy(self, call: ToolCall) -> tuple[Replay, float]:
        """Whether a call of its own may run again, unless `replay=` says, and how many seconds it may take."""
        is_safe = self._backend.sealed or call.name in self._traits.readers
        return "safe" if is_safe else "never", self._spec.workspace.timeout

    async def _give_recorded(self, piece: SingleCall, result: Result) -> Result:
        """The call has its outcome, so the program must be told of it without making it."""
        stand_in, wire = self._stand_in(self._asked) or STAND_IN, self._wire
        parts = [
            wire.as_call_of(part, stand_in, {"original": json.dumps(part)}) if wire.call_in(part) else part
            for part in piece.parts
        ]
        return await self._give(piece._replace(parts=parts), result)

    async def _own_call(self, piece: SingleCall, replay: Replay, seconds: float) -> Result:
        try:
            return await self._give_streaming(piece, seconds + _SPARE_SECONDS)
        except TimeoutError:
            self._broken = f"it passed its limit of {seconds:g} s"
        except TooMuch as error:
            self._broken = f"it left {error} in the workspace"
        except Exited as ended:
            self._broken = ended.how.stopped or self._explained(ended.how)
            if not ended.how.stopped:
                raise ConnectionError(self._broken) from None
        if self._operations.policy_of(piece.call.name, replay) == "never":
            raise ConnectionError(f"the call was stopped, because {self._broken}")
        undone = " Its changes to files were undone." * self._backend.journaled
        return Result(f"The call was stopped: {self._broken}.{undone}", False)

    async def _give_streaming(self, piece: SingleCall, limit: float) -> Result:
        latest: float | None = None

        def emit(text: str) -> None:
            nonlocal latest
            latest = time.monotonic()
            self._operations.emit(text, "output")

        async with self._running.output.following(emit):
            result = await self._give(piece, None, limit=limit)
        if piece.call.name == self._traits.shell and latest is None:
            emit(result.text)
        if latest is not None:
            await asyncio.sleep(
                latest + _SEND_SECONDS - time.monotonic()
            )  # what is unsent at the step's end is dropped
        return result

    async def _give(self, piece: SingleCall, known_result: Result | None, *, limit: float | None = None) -> Result:
        """Let the program make one call, and wait until it has."""
        self._given, self._result, self._running.gateway.result = piece, None, known_result
        self._asked.reply(b"".join(self._wire.stream(piece.parts, piece.about, piece.number)))
        try:
            async with asyncio.timeout(limit) as self._limit:
                self._asked = await self._next()
        finally:
            self._limit = None
        if self._running.gateway.result is not None:
            raise Transient(f"{self._traits.command} did not take the result of {piece.call.name}")
        await self._running.read_workspace()
        if await self._running.read_session(piece.call.id):
            piece.after.write(self._turn)
        return Result(*self._result or (_NOT_SEEN, True))

    async def _concludes(self, reply: Reply) -> bool:
        """A program may go on after a response with no calls, as when a hook tells it to."""
        self._asked.reply(b"".join(self._wire.stream(reply.parts, reply.about, 1)))
        try:
            self._asked = await self._next()
        except Exited as ended:
            # OpenCode ends with 1 if it has recovered from an error.
            if ended.how.exit_code not in (0, 1):
                raise
            await asyncio.gather(*self._asides)
            await self._running.read_workspace()
            await self._running.read_session(None)
            Position(self._turn.ctx.run_id, WHOLE_RUN).write(self._turn)
            return True
        return False

    async def _have_it_compact(self, refusal: ToolError) -> None:
        self._refuse(self._asked, refusal)
        try:
            self._asked = await self._next()
        except Exited:
            raise refusal from None

    def _pieces(self, turn: int, response: Response, reply: Reply) -> Iterator[SingleCall]:
        """All that is not a call goes with the first."""
        run, words = self._turn.ctx.run_id, [part for part in reply.parts if not self._wire.call_in(part)]
        calls = zip(response.calls, filter(self._wire.call_in, reply.parts), strict=True)
        for number, (call, part) in enumerate(calls, 1):
            after = Position(run, turn + 1, 1) if number == len(response.calls) else Position(run, turn, number + 1)
            yield SingleCall(call, number, [*words * (number == 1), part], reply.about, after)

    async def _next(self) -> GatewayRequest:
        arrival = asyncio.Task(self._requests.get())
        try:
            await asyncio.wait([arrival, self._ending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            arrival.cancel()
        if self._ending.done():
            raise Exited(self._ending.result())
        return arrival.result()

    def _arrived(self, asked: GatewayRequest) -> None:
        if self._given is not None and self._result is None:
            self._result = self._wire.result_in(asked.body, self._given.call.id)
        # A copy of the program that a command starts finds the gateway too, but has none of perdure's tools.
        converses = self._stand_in(asked) if self._given else self._wire.tool_names(asked.body)
        latest = json.dumps(asked.body[self._wire.conversation][-2:])
        if converses and not any(words in latest for words in self._traits.summary_prompts):
            self._requests.put_nowait(asked)
        elif len(self._asides) < _MOST_ASIDES:
            if self._limit is not None and not self._limit.expired():
                self._limit.reschedule(None)  # a summary's time is not the call's. The step's deadline still holds.
            self._asides.append(asyncio.Task(self._aside(asked)))
        else:
            self._refuse(asked, ToolError("The program has made too many requests of its own."))

    async def _aside(self, asked: GatewayRequest) -> None:
        """A side request, such as for a summary. Its response's calls are dropped: they would have no intent."""
        name = f"request {codec.fingerprint(asked.body[self._wire.conversation])[:12]}"
        self._aside_names[name] += 1
        forward = partial(self._forward, asked, aside=True)
        try:
            response = await self._operations.aside(f"{name} {self._aside_names[name]}", forward, self._gate(asked))
        except ToolError as refusal:
            return self._refuse(asked, refusal)
        reply = Reply(**response.data)
        words = [part for part in reply.parts if not self._wire.call_in(part)]
        asked.reply(b"".join(self._wire.stream(words, reply.about, 1)))

    async def _forward(self, asked: GatewayRequest, *, aside: bool = False) -> Response:
        def tell(text: str, thinking: bool) -> None:
            if text and not aside:
                self._turn.emit(text, thinking=thinking)

        body = self._wire.restore(asked.body, self._follows, offline=self._backend.confined)
        reply = Reply()
        used = partial(self._provider.usage, reply, str(body.get("model")), self._harness.prices)
        try:
            await self._provider.ask(self._client, body, asked.headers, asked.query, tell, reply)
        except BaseException:
            with suppress(Exception):
                self._operations.current_request().count(used())
            raise
        usage, reason = used(), self._finish_reason(reply)
        if aside:
            return Response(usage=usage, data=vars(reply), finish_reason=reason)
        text, thinking = ("".join(self._wire.words_in(part)[kind] for part in reply.parts) for kind in (0, 1))
        calls = list(filter(None, map(self._wire.call_in, reply.parts)))
        return Response(text, calls, thinking, usage, vars(reply), reason)

    def _finish_reason(self, reply: Reply) -> str | None:
        reason = self._wire.finish_reason(reply)
        return reason if self._spec.require_finish_reason or judgement.ending_of(reason) else "stop"

    def _offered(self) -> list[str]:
        """The program's tools, named as its calls are."""
        return [name.replace("/", "__") for name in self._wire.tool_names(self._asked.body)]

    def _stand_in(self, asked: GatewayRequest) -> str | None:
        return next((name for name in self._wire.tool_names(asked.body) if name.endswith(STAND_IN)), None)

    def _gate(self, asked: GatewayRequest) -> ModelGates:
        model, provider = str(asked.body.get("model")), self._provider
        identity = f"{model} {provider.base_url} {provider.credentials}"
        return models.gate([f"{self._spec.provider}:{model}", model], identity, self._operations.runtime.model_limits)

    def _note_order(self, calls: Sequence[ToolCall]) -> None:
        self._follows |= {later.id: earlier.id for earlier, later in pairwise(calls)}

    def _refuse(self, asked: GatewayRequest, refusal: ToolError) -> None:
        why, code = str(refusal).removeprefix(judgement.TOO_LONG), None
        if isinstance(refusal, ContextExceeded):
            # In the words that programs know, whatever the server's were.
            why, code = f"prompt is too long: it exceeds the context window. {why}", "context_length_exceeded"
        error = {"type": "invalid_request_error", "code": code, "message": why}
        asked.reply(json.dumps({"type": "error", "error": error}).encode(), 400)

    def _explained(self, how: CommandResult) -> str:
        ending = f"was stopped, because {how.stopped}" if how.stopped else f"ended with exit code {how.exit_code}"
        return f"{self._traits.command} {ending}" + f": {_COLOURS.sub('', how.output)}" * bool(how.output)


@cache
def _trusted() -> SSLContext:
    return httpx2.create_ssl_context()
