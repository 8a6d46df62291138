"""The asyncio client, and its handles. Each method is documented in client.py."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from perdure.producers import batches, feeds, questions, reruns, schedules, session_files, submissions
from perdure.producers.background import await_
from perdure.producers.batches import RunFilter, RunPage
from perdure.producers.client import Connected, Handle
from perdure.producers.schedules import ScheduleFilter, ScheduleInfo, ScheduleOptions, SchedulePage
from perdure.producers.session_service import DocumentSnapshot, SessionService
from perdure.producers.submissions import SubmitOptions
from perdure.producers.tree_events import run_events
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.returns import reader
from perdure.state.model.actions import Note
from perdure.state.model.documents import Document
from perdure.state.model.exchanges import Message
from perdure.state.model.live_events import DocumentChanged, Event
from perdure.state.model.prompts import Prompt
from perdure.state.model.questions import Question
from perdure.state.model.reruns import Effect
from perdure.state.model.usage import Budget, Usage
from perdure.state.model.views import Approval, ItemResult, RunInfo, Status, typed_item
from perdure.state.queries.listing import BatchCounts

T = TypeVar("T")


class AsyncRun(Handle):
    """A `Run` whose methods are awaited."""

    async def status(self) -> Status:
        return (await self.info()).status

    async def info(self) -> RunInfo:
        return await await_(self._service.info(self.id))

    @overload
    async def result(self, timeout: Duration | None = None, *, returns: TypeForm[T]) -> T: ...
    @overload
    async def result(self, timeout: Duration | None = None, *, returns: None = None) -> Any: ...
    async def result(self, timeout: Duration | None = None, *, returns: Any = None) -> Any:
        return reader(returns)(await await_(self._service.result(self.id, timeout)), f"The result of run {self.id}")

    async def retry(self, *, budget: Budget | None = None) -> None:
        await await_(self._service.retry(self.id, budget))

    async def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> bool:
        return await await_(self._service.cancel(self.id, compensate, Note(by, reason)))

    async def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        return await await_(self._service.signal(name, payload, key, run=self.id, session=None))

    async def pause(self, *, by: str | None = None, reason: str | None = None) -> bool:
        return await await_(self._service.set_paused(self.id, True, Note(by, reason)))

    async def resume(self, *, by: str | None = None, reason: str | None = None) -> bool:
        return await await_(self._service.set_paused(self.id, False, Note(by, reason)))

    async def rerun(
        self,
        from_step: str | None = None,
        *,
        repeat_effects: bool = False,
        key: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> "AsyncRun":
        new = await await_(reruns.rerun(self._service, self.id, from_step, repeat_effects, key, Note(by, reason)))
        return AsyncRun(self._owner, new.id)

    async def effects(self, from_step: str | None = None) -> list[Effect]:
        return await await_(reruns.effects(self._service, self.id, from_step))

    async def withdraw(self) -> bool:
        return await await_(self._service.cancel(self.id, False, Note(), unstarted=True))

    async def usage(self) -> Usage:
        return (await await_(self._service.info(self.id))).usage

    def events(
        self, after: str | None = None, *, follow: bool = True, timeout: Duration | None = None, children: bool = False
    ) -> AsyncIterator[Event]:
        return aiter(run_events(self._service, self.id, after, follow, timeout, children=children))


class AsyncSession(Handle):
    """A `Session` whose methods are awaited."""

    async def messages(self) -> list[Message]:
        return await await_(SessionService(self._service, self.id).messages())

    async def retry(self) -> list[str]:
        return await await_(self._service.retry_session(self.id))

    async def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        return await await_(self._service.signal(name, payload, key, run=None, session=self.id))

    def events(
        self, after: str | None = None, *, follow: bool = True, timeout: Duration | None = None
    ) -> AsyncIterator[Event]:
        return aiter(feeds.SessionEvents(self._service, self.id, after, follow, timeout))

    async def usage(self) -> Usage:
        return await await_(SessionService(self._service, self.id).usage())

    async def doc(self, document: Document | str) -> Any:
        return (await await_(SessionService(self._service, self.id).snapshot(document))).value

    async def doc_snapshot(self, document: Document | str) -> DocumentSnapshot:
        return await await_(SessionService(self._service, self.id).snapshot(document))

    async def update_doc(self, document: Document | str, value: Any, *, revision: int) -> int:
        return await await_(SessionService(self._service, self.id).update_doc(document, value, revision))

    def watch_doc(self, document: Document | str, *, timeout: Duration | None = None) -> AsyncIterator[DocumentChanged]:
        return aiter(feeds.DocumentChanges(self._service, self.id, document, timeout))

    async def files(self) -> dict[str, bytes]:
        return await await_(SessionService(self._service, self.id).files())

    async def diff(self) -> bytes:
        return await await_(session_files.diff(self._service, self.id))

    async def write_files(self, files: Mapping[str, str | bytes | None]) -> None:
        await await_(SessionService(self._service, self.id).write_files(files))

    async def append(
        self, messages: str | Message | Iterable[Message | Mapping[str, str]], *, role: str = "assistant"
    ) -> None:
        await await_(SessionService(self._service, self.id).append(messages, role))

    async def reset(self) -> None:
        await await_(SessionService(self._service, self.id).reset())

    async def set_model(self, model: str | None) -> None:
        await await_(SessionService(self._service, self.id).set_model(model))

    async def fork(self, id: str | None = None, *, at: str | None = None) -> "AsyncSession":
        return AsyncSession(self._owner, await await_(SessionService(self._service, self.id).fork(id, at)))


class AsyncBatch(Handle):
    """A `Batch` whose methods are awaited."""

    async def counts(self) -> BatchCounts:
        return await await_(batches.counts(self._service, self.id))

    @overload
    def results(self, *, timeout: Duration | None = None, returns: TypeForm[T]) -> AsyncIterator[ItemResult[T]]: ...
    @overload
    def results(self, *, timeout: Duration | None = None, returns: None = None) -> AsyncIterator[ItemResult]: ...
    def results(self, *, timeout: Duration | None = None, returns: Any = None) -> AsyncIterator[ItemResult]:
        read = reader(returns)
        return (typed_item(item, read) async for item in feeds.BatchResults(self._service, self.id, timeout))

    async def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> int:
        return await await_(batches.cancel(self._service, self.id, compensate, Note(by, reason)))

    async def retry(self) -> int:
        return await await_(batches.retry(self._service, self.id))


class AsyncClient(Connected):
    """A `Client` whose methods are awaited, but for those that give a handle or iterate. Any event loop will do."""

    async def submit(self, agent: str, prompt: Prompt, **options: Unpack[SubmitOptions]) -> AsyncRun:
        return AsyncRun(self, await await_(self._service.submit(submissions.for_agent(agent, prompt, options))))

    async def enqueue(self, task: str, arguments: object = None, **options: Unpack[SubmitOptions]) -> AsyncRun:
        return AsyncRun(self, await await_(self._service.submit(submissions.for_task(task, arguments, options))))

    async def submit_many(
        self, target: str, inputs: Iterable[object], *, batch: str, **options: Unpack[SubmitOptions]
    ) -> AsyncBatch:
        await await_(batches.submit(self._service, batches.prepare(target, inputs, batch, options)))
        return AsyncBatch(self, batch)

    def batch(self, name: str) -> AsyncBatch:
        return AsyncBatch(self, checks.text(name, "The batch's name"))

    async def runs(self, **filters: Unpack[RunFilter]) -> RunPage:
        return await await_(batches.page(self._service, filters))

    def run(self, run_id: str) -> AsyncRun:
        return AsyncRun(self, run_id)

    def session(self, session_id: str) -> AsyncSession:
        return AsyncSession(self, checks.text(session_id, "The session id"))

    async def schedule(
        self, name: str, cron: str, target: str, input: object = None, **options: Unpack[ScheduleOptions]
    ) -> ScheduleInfo:
        return await await_(schedules.put(self._service, name, cron, target, input, options))

    async def schedules(self, **filters: Unpack[ScheduleFilter]) -> SchedulePage:
        return await await_(schedules.page(self._service, filters))

    async def unschedule(self, name: str) -> bool:
        return await await_(schedules.remove(self._service, name))

    async def pending(self) -> list[RunInfo]:
        return await await_(self._service.pending())

    async def questions(self, *, session: str | None = None) -> list[Question]:
        return await await_(questions.listed(self._service, session))

    async def answer(self, id: str, value: Any, *, by: str | None = None) -> None:
        return await await_(questions.answer(self._service, id, value, Note(by)))

    async def approvals(self) -> list[Approval]:
        return await await_(self._service.approvals())

    async def approve(
        self, id: str, *, by: str | None = None, reason: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> None:
        await await_(self._service.decide(id, "approved", Note(by, reason), arguments))

    async def deny(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        await await_(self._service.decide(id, "denied", Note(by, reason)))

    async def close(self) -> None:
        await await_(self._service.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
