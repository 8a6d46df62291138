"""One attempt at a model step: its request or, if the context is too large for that, a summary first."""

import copy
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pydantic_ai import messages
from pydantic_ai.models import ModelRequestParameters

from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import ask
from perdure.consumers.execution import fault_points
from perdure.consumers.execution.attempt import Attempt
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.llm import compaction, conversation, judgement, model_errors, models
from perdure.consumers.llm.decide import decide, out_of_turns
from perdure.consumers.llm.handoffs import Handoffs
from perdure.consumers.llm.model_request import ModelClient
from perdure.consumers.llm.models import AgentModel
from perdure.state import commands
from perdure.state.common import checks
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import Exchange
from perdure.state.model.history import History
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, BackOff, Commit, Compacted, Fail, HeldBack, Outcome, Park
from perdure.state.model.records import ModelGates
from perdure.state.model.usage import Usage

log = logging.getLogger("perdure.worker")

_WINDOW_SHARE, _UNKNOWN_WINDOW_TOKENS = 0.8, 100_000
_CHARS_PER_TOKEN = 4
_SUMMARY_TRIES = 6
_NO_SUMMARY = "the conversation is too long, and its summary failed: {}. session.reset() empties the model's context"


class ModelAttempt(Attempt):
    def __init__(self, runtime: Runtime, lease: Lease, agent: Agent) -> None:
        super().__init__(runtime, lease)
        self.agent, self.turn = agent, int(lease.step)
        # Each model in turn gets the agent's retries.
        self._fallback = min(lease.failures // agent.retry.attempts, len(agent.fallbacks))
        self._model: AgentModel | None = None
        self._client: ModelClient | None = None
        self._apps_error: Exception | None = None
        self._has_streamed = False

    @cached_property
    def _context(self) -> Context:
        return Context(self.lease, self.runtime.deps, self.output)

    async def run(self) -> Outcome:
        """The stages: load the history, choose the model, pass its limits, request or summarise, and add the usage."""
        agent, started = self.agent, time.monotonic()
        try:
            history = self._checked(await self.runtime.histories.load(self.lease))
        except CorruptData:
            if overtaken := await self.runtime.histories.overtaken(self.lease):
                return overtaken
            raise
        if self.turn > agent.max_turns:
            return Fail("failed", out_of_turns(agent, *history.started[self.lease.run].turns[-1:]))
        outcome = await self.within_deadline(agent.timeout - (time.monotonic() - started), self._respond(history))
        if self._client and isinstance(outcome, Commit | Compacted | Abort):
            outcome.usage = self._client.usage
        return outcome

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, CorruptData) or not isinstance(error, Exception):
            raise error
        agent, model = self.agent, self._model
        spent = self.lease.failures - self._fallback * agent.retry.attempts
        gate = model.gate if model else None
        outcome = model_errors.outcome_of(error, self.lease, agent.retry, spent, self.output.text, gate)
        if isinstance(outcome, Fail) and error is self._apps_error and not isinstance(error, ImportError):
            outcome.park_as = None
        if model is not None:
            outcome = replace(outcome, error=model.without_key(outcome.error))
        unusable = isinstance(outcome, Fail) and model_errors.trouble_of(error, agent.retry) == "unusable"
        if (unusable or isinstance(outcome, Park)) and self._fallback < len(agent.fallbacks):
            why, rest = f"{outcome.error}. The next model takes over", agent.retry.attempts - spent
            return BackOff("transient", why, outcome.output, counted=rest, unusable=0, cool=outcome.cool)
        return outcome

    timed_out = raised  # a request can always be made again, so its deadline is an ordinary transient error

    def _checked(self, history: History) -> History:
        run = self.lease.run
        if run in history.damage:
            raise CorruptData(history.damage[run])
        exchange = history.started.get(run) if history.current == run else None
        if (
            exchange is None
            or exchange.last_turn not in (None, self.turn - 1)
            or any(len(t.results) != t.count_calls() for t in exchange.turns[-1:])
        ):
            raise CorruptData("journal entries of this run are missing")
        return history

    async def _ask(self, function: Any, *args: Any) -> Any:
        try:
            return await ask(self.runtime.threads, function, self._context, *args)
        except Exception as error:
            self._apps_error = error
            raise

    async def _choose_model(self) -> AgentModel:
        agent, chosen = self.agent, self.agent.fallbacks[self._fallback - 1] if self._fallback else self.agent.model
        limits = self.runtime.model_limits
        if callable(chosen):
            chosen = await self._ask(chosen)
            if not isinstance(chosen, str):
                return AgentModel(agent, chosen, limits)  # it may hold one customer's credentials, so it is not kept
        elif not self._fallback:
            chosen = self.lease.model() or chosen
        key = (agent.name, chosen if isinstance(chosen, str) else id(chosen))
        cache: dict[Any, AgentModel] = self.runtime.models
        return cache.get(key) or cache.setdefault(key, AgentModel(agent, chosen, limits))

    async def _may_request(self, gate: ModelGates) -> bool:
        record = self.lease.record
        if record.get("model_key") == gate["key"] or not (gate["limits"] or "cooling" in record):
            return True
        return await self.runtime.pipeline.run(commands.worker.pass_model(self.lease, gate))

    async def _respond(self, history: History) -> Commit | Compacted | HeldBack:
        if kept := self.lease.kept():
            return await self._respond_as_before(history, kept)
        model = self._model = await self._choose_model()
        if not await self._may_request(model.gate):
            return HeldBack(model.gate)
        client = self._client = ModelClient(self.agent, model, self.deadline)
        rules = self.agent.compaction
        if rules is None:
            return await self._request(history, model, client)
        window = model.model.context_window
        limit = rules.at_tokens or (int(window * _WINDOW_SHARE) if window else _UNKNOWN_WINDOW_TOKENS)
        keep = _CHARS_PER_TOKEN * (limit // 4 if rules.keep_tokens is None else rules.keep_tokens)
        keep = min(keep, history.chars // 2)
        try:
            if history.tokens() >= limit and (compacted := await self._compact(history, client, keep)):
                return compacted
        except (judgement.Unusable, judgement.Hopeless):  # the conversation may still fit
            log.warning("The summary for run %s failed, so its request is made without one.", self.lease.run)
        try:
            return await self._request(history, model, client)
        except Exception as error:
            for size, keep_files in ((keep, True), (0, True), (0, False)) if self._is_too_long(error) else ():
                if compacted := await self._compact(history, client, size, keep_files=keep_files):
                    return compacted
            raise

    def _is_too_long(self, error: Exception) -> bool:
        return error is not self._apps_error and model_errors.trouble_of(error, self.agent.retry) == "too long"

    async def _request(self, history: History, model: AgentModel, client: ModelClient) -> Commit:
        agent, hooks = self.agent, self.agent.hooks
        instructions = await self._ask(agent.instructions) if callable(agent.instructions) else agent.instructions
        offered = await self._offered_tools()
        handoffs = self._handoffs(history)
        parameters = models.parameters(agent, tuple(offered), handoffs.transfers if handoffs else ())
        try:
            context = conversation.Conversation.of_run(history, self.lease.run, model.rules, parameters.tool_defs)
        except ValueError:
            raise CorruptData("a model response in the journal cannot be read") from None
        response = await self._send(history, context, instructions, parameters, client)
        exchange = history.started[self.lease.run]
        begun = "".join(turn.text() for turn in exchange.paused_turns())
        had_text = bool((response.text or "").strip() or response.tool_calls)  # a hook may take it out
        if hooks.after_model:
            response = await self._ask(hooks.after_model, response) or response
        said = judgement.Said(had_text or bool((response.text or "").strip()), bool(response.tool_calls))
        verdict = judgement.judge(client.ending, said, partial(self._standing, exchange, begun))
        queue = self.lease.context().get("queue")
        if (metadata := context.noting_refusal(response.metadata)) is not response.metadata:
            response = replace(response, metadata=metadata)
        return decide(agent, offered, self.turn, conversation.to_data(response), queue, verdict, begun, handoffs)

    def _handoffs(self, history: History) -> Handoffs | None:
        agent, handed = self.agent, self.lease.granted.handed
        if not (agent.handoffs or handed):
            return None
        return Handoffs(agent, handed, self.runtime.handlers, history.started[self.lease.run])

    async def _respond_as_before(self, history: History, kept: dict[str, Any]) -> Commit:
        """A rerun from a call starts with the response that made it."""
        offered, queue, handoffs = (
            await self._offered_tools(),
            self.lease.context().get("queue"),
            self._handoffs(history),
        )
        commit = decide(self.agent, offered, self.turn, kept["response"], queue, handoffs=handoffs, kept=kept["calls"])
        return replace(commit, usage=Usage())

    async def _send(
        self,
        history: History,
        context: conversation.Conversation,
        instructions: str | None,
        parameters: ModelRequestParameters,
        client: ModelClient,
    ) -> messages.ModelResponse:
        on_delta: Callable[[str, str | None], None] = self._on_delta
        while True:
            request = context.messages(instructions)
            if hook := self.agent.hooks.before_model:
                request = copy.deepcopy(request)  # the originals are kept for later requests
                request = await self._ask(hook, request) or request
            try:
                return await client.request(request, parameters, on_delta, cached=True)
            except Exception as error:
                # A summary may make room for the files.
                may_fit = self._is_too_long(error) and self._can_compact(history)
                if may_fit or not context.leave_out_refused(error):
                    raise
            if self._has_streamed:
                # More deltas would be added to the refused response's. The marker gives readers a reset and the text.
                on_delta = _unseen

    def _can_compact(self, history: History) -> bool:
        return self.agent.compaction is not None and bool(compaction.split(history, self.lease.run, 0)[0])

    def _standing(self, exchange: Exchange, begun: str) -> judgement.Standing:
        return judgement.Standing(
            # A summary may have taken the turns with the calls.
            has_called=len(exchange.turns) < self.turn - 1
            or any(t.count_calls() > len(t.marker.get("rejected", ())) for t in exchange.turns),
            has_begun=bool(begun.strip()),
            cuts=exchange.cuts(),
            is_last_try=self._fallback == len(self.agent.fallbacks)
            and model_errors.is_last_try(self.lease, self.agent.retry),
            takes_text=self.agent.output_adapter is None,
        )

    async def _offered_tools(self) -> list[str]:
        agent = self.agent
        if agent.choose_tools is None:
            return list(agent.tools)
        chosen = checks.several(await self._ask(agent.choose_tools), "What choose_tools= gave")
        names = [getattr(each, "name", None) or getattr(each, "__name__", each) for each in chosen]
        if unknown := [name for name in names if name not in agent.tools]:
            raise InvalidInput(
                f"choose_tools= gave {checks.brief(unknown[0])}, which is not in tools= of {agent.name}."
            )
        return list(dict.fromkeys(names))

    def _on_delta(self, text: str, kind: str | None) -> None:
        self._has_streamed |= kind is not None
        self.output.write(text, kind=kind)
        fault_points.at("stream", self.lease)

    async def _compact(
        self, history: History, client: ModelClient, keep_chars: int, *, keep_files: bool = True
    ) -> Compacted | None:
        """None if there is nothing that a summary could replace."""
        older, kept = compaction.split(history, self.lease.run, keep_chars, keep_files=keep_files)
        if not older or self.agent.compaction is None:
            return None
        text = compaction.transcript(history.summary, older)
        try:
            summary = await self._summarise(client, text, self.agent.compaction.instructions)
        except Exception as error:
            trouble = model_errors.trouble_of(error, self.agent.retry)
            if trouble in ("passing", "quota"):
                raise
            kind = judgement.Unusable if trouble == "unusable" else judgement.Hopeless
            raise kind(_NO_SUMMARY.format(error_text(error, named=False).rstrip("."))) from None
        return Compacted(history.as_checkpoint(summary, kept))

    async def _summarise(self, client: ModelClient, text: str, instructions: str) -> str:
        for tries_left in reversed(range(_SUMMARY_TRIES)):
            request = messages.ModelRequest([messages.UserPromptPart(text)], instructions=instructions)
            try:
                response = await client.request([request], ModelRequestParameters(), _unseen)
                break
            except Exception as error:
                if not (tries_left and self._is_too_long(error)):
                    raise
                text = compaction.halved(text)
        if client.ending == "paused":
            raise judgement.Unusable("the model paused before its end")
        if not (summary := response.text or "").strip():
            raise judgement.Unusable("the model gave an empty summary")
        return summary


def _unseen(text: str, kind: str | None) -> None:
    """For a response that live readers do not follow."""
