"""Follow one message's run, until it ends or needs its user or an operator.

Events give the parts of the answer. Whether the stream ends is decided from the run's stored state, because a replay
also has the requests and failures that have since been dealt with.
"""

import time
from contextlib import suppress

from perdure.ops.server.chat import chats, pending, typed_answers
from perdure.ops.server.chat.chats import Answer
from perdure.ops.server.chat.descendants import Descendants
from perdure.ops.server.chat.transcript import Ending, Failed, Finished, Paused, Transcript
from perdure.ops.server.chat.visitor import Visitor
from perdure.producers.feeds import SessionEvents
from perdure.producers.service import Service
from perdure.state.common.errors import WaitTimeout
from perdure.state.model import live_events as live
from perdure.state.model import views
from perdure.state.model.views import RunInfo, Status, StoredRun
from perdure.state.queries import runs as run_queries
from perdure.state.queries.live import Position

_LOOK_SECONDS = 1.0
_GATHER_SECONDS = 2.0
_FREQUENT = (live.TextDelta, live.ThinkingDelta, live.OutputDelta, live.ProgressReported)

# A run's own error may quote a provider, a query or a path, so the user gets only these and the run's id.
_PROBLEMS = {
    Status.FAILED: "The assistant could not finish this answer. Try again with a new message.",
    Status.CANCELLED: "This answer was cancelled.",
    Status.PARKED: "The assistant is held up by a fault. The chat goes on once an operator has fixed it.",
    Status.UNCERTAIN: "An action was interrupted. The chat goes on once an operator has checked whether it happened.",
}


class _EventsSince(SessionEvents):
    """A session's events from one run's acceptance on. The other runs' show which of them join or hold up that one."""

    def __init__(self, service: Service, run_id: str) -> None:
        super().__init__(service, run_id, None, True, _LOOK_SECONDS)

    async def _beginning(self) -> Position:
        session, first, _ = await self._pipeline.run(run_queries.journal_of(self._name))
        position = Position(session)
        position.first = first
        return position


class Follower:
    def __init__(self, visitor: Visitor, answer: Answer) -> None:
        self.transcript = Transcript(answer.id, answer.run)
        self.info: RunInfo | None = None
        self._visitor, self._run_id, self._since = visitor, answer.run, answer.since
        self._feed = _EventsSince(visitor.service, answer.run)
        self._descendants = Descendants(visitor, self.transcript)
        self._is_replaced = False
        self._asked_at: float | None = None
        self._look_at = 0.0

    def close(self) -> None:
        self._feed.close()
        self._descendants.close()

    async def advance(self) -> Ending | None:
        """Wait up to a second for news, and put it in the transcript."""
        if self.info is not None:
            page: list[live.Event] = []
            with suppress(WaitTimeout):
                page = await self._visitor.run(self._feed.next_page())
            await self._apply(page)
            if page and time.monotonic() < self._look_at and all(isinstance(event, _FREQUENT) for event in page):
                return None
        self._look_at = time.monotonic() + _LOOK_SECONDS
        # The state is read first, so that the events which follow hold all that led to it.
        run = await self._stored(self._run_id)
        self.info, answer = run_queries.outcome(run)
        while page := await self._visitor.run(self._feed.first_page()):
            await self._apply(page)
        await self._descendants.catch_up()
        if self._is_replaced:
            return Finished()
        if self.info.status is Status.DONE:
            if isinstance(answer, str):
                self.transcript.conclude(answer)
            return Finished(None if isinstance(answer, str) else answer, self.info.incomplete == "cut")
        return await self._obstacle(await self._stored(run.behind) if run.behind else run)

    async def _stored(self, run_id: str) -> StoredRun:
        for run in await self._visitor.read(run_id, run_queries.stored([run_id], result=True)):
            return run
        raise run_queries.no_such_run(run_id)

    async def _apply(self, page: list[live.Event]) -> None:
        for event in page:
            if self._is_replaced:
                return
            match event:
                case live.Noted(kind="joined", run_id=str(guest)):
                    await self._note_join(guest, event.details["into"])
                case live.Noted(kind="spawned", run_id=self.transcript.run):
                    self._descendants.follow(self.transcript.run)
                case live.DocumentChanged(name=typed_answers.DOCUMENT, revision=self._since):
                    self.transcript.start_here()
                case live.ProgressReported() if event.run_id != self.transcript.run:
                    continue
            self.transcript.apply(event)

    async def _note_join(self, guest: str, host: str) -> None:
        """When a later message joins the run, the rest of the answer belongs under that message, and in its stream."""
        if guest == self._run_id:
            self.transcript.run = host
        elif host == self.transcript.run:
            self._is_replaced = chats.MESSAGE_FIELD in views.run_info(await self._stored(guest)).metadata

    async def _obstacle(self, active: StoredRun) -> Ending | None:
        """`active` is this message's run, or the one that it waits behind."""
        info = views.run_info(active)
        is_behind = info.id != self._run_id
        if info.status in _PROBLEMS and not (is_behind and info.ended):
            return Failed(str(info.status), f"{_PROBLEMS[info.status]} (Reference: {info.joined_id or info.id})")
        if is_behind and not await self._visitor.reaches(info.session_id):
            return None
        if any(step.record.get("wait") == "inner" for step in active.steps):  # it may have begun before this message
            self._descendants.follow(info.joined_id or info.id)
        runs = [active, *await self._descendants.asking()]
        approvals, questions = await pending.requests_of(self._visitor, runs)
        approvals = [each for each in approvals if each.id not in self.transcript.closed]
        questions = [each for each in questions if each.id not in self.transcript.closed]
        own = [each for each in approvals if await self._visitor.may_approve(each)]
        self.transcript.set_waiting([each for each in approvals if each not in own])
        if not own and not questions:
            self._asked_at = None
            return None
        # Calls of one response ask a moment apart, and the user should get their requests together.
        self._asked_at = self._asked_at or time.monotonic()
        is_busy = any(step.record["place"] in ("queued", "running") for run in runs for step in run.steps)
        if is_busy and time.monotonic() - self._asked_at < _GATHER_SECONDS:
            return None
        return Paused(own, questions, is_repeat=is_behind or self._since > 0)
