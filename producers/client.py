"""The blocking client, and its handles."""

import asyncio
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from perdure.producers import background, batches, feeds, questions, reruns, schedules, session_files, submissions
from perdure.producers.background import wait
from perdure.producers.batches import RunFilter, RunPage
from perdure.producers.schedules import ScheduleFilter, ScheduleInfo, ScheduleOptions, SchedulePage
from perdure.producers.service import Service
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


class Connected:
    """Holds a connection, which opens on first use and closes when this object is collected."""

    def __init__(self, url: str | None = None, *, namespace: str | None = None, archive: str | None = None) -> None:
        """Use the Redis at `url` or PERDURE_URL, or else the embedded server that runs in this folder."""
        self._service = self.__perdure__ = Service(url, namespace, archive)
        background.in_use.add(self._service)
        weakref.finalize(self, _close_soon, self._service).atexit = False


class Blocking(Connected):
    def close(self) -> None:
        wait(self._service.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_soon(service: Service) -> None:
    if loop := background.running_loop():
        closing = asyncio.run_coroutine_threadsafe(service.close(), loop)
        closing.add_done_callback(lambda _: background.in_use.discard(service))
    else:
        # It was never used, or it is a forked parent's, whose connections must stay as they are.
        service.forget_parent()
        background.in_use.discard(service)


class Handle:
    """Names something stored, and holds no state of it."""

    def __init__(self, owner: Connected, id: str) -> None:
        self._owner = owner
        self._service = owner.__perdure__
        self.id = id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)


class Run(Handle):
    """One submitted input, from its acceptance to its answer."""

    def status(self) -> Status:
        return self.info().status

    def info(self) -> RunInfo:
        """The run's status, what it waits for, and the evidence from its unfinished steps."""
        return wait(self._service.info(self.id))

    @overload
    def result(self, timeout: Duration | None = None, *, returns: TypeForm[T]) -> T: ...
    @overload
    def result(self, timeout: Duration | None = None, *, returns: None = None) -> Any: ...
    def result(self, timeout: Duration | None = None, *, returns: Any = None) -> Any:
        """Wait for the answer. Raises `RunFailed`, `RunCancelled`, `NeedsAttention` or `WaitTimeout`."""
        return reader(returns)(wait(self._service.result(self.id, timeout)), f"The result of run {self.id}")

    def retry(self, *, budget: Budget | None = None) -> None:
        """Resume a failed run from its failed step, or requeue a parked one. Finished steps stand."""
        wait(self._service.retry(self.id, budget))

    def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> bool:
        """Stop the run and its descendants, and undo its effects if asked. False if it had already ended.

        A `never` tool in flight is allowed to finish, so the run may take that long to end.
        """
        return wait(self._service.cancel(self.id, compensate, Note(by, reason)))

    def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        """As `Session.signal`, for this run, even if it has not started."""
        return wait(self._service.signal(name, payload, key, run=self.id, session=None))

    def pause(self, *, by: str | None = None, reason: str | None = None) -> bool:
        """Start no more steps of the run or its descendants. False if it was paused already, or is over."""
        return wait(self._service.set_paused(self.id, True, Note(by, reason)))

    def resume(self, *, by: str | None = None, reason: str | None = None) -> bool:
        """End its pause. False if it had none."""
        return wait(self._service.set_paused(self.id, False, Note(by, reason)))

    def rerun(
        self,
        from_step: str | None = None,
        *,
        repeat_effects: bool = False,
        key: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> "Run":
        """Start a new run that keeps what this one did before a `ctx.step` of that name, or an agent's step id.

        It raises `Conflict` rather than repeat an effect that has a business key or a compensation, unless told to.
        """
        new = wait(reruns.rerun(self._service, self.id, from_step, repeat_effects, key, Note(by, reason)))
        return Run(self._owner, new.id)

    def effects(self, from_step: str | None = None) -> list[Effect]:
        """The finished `never` calls, with its descendants', that a rerun from that step would make again."""
        return wait(reruns.effects(self._service, self.id, from_step))

    def withdraw(self) -> bool:
        """Take the input back if no step of it has started. Returns whether it was."""
        return wait(self._service.cancel(self.id, False, Note(), unstarted=True))

    def usage(self) -> Usage:
        """Tokens and cost so far, with failed attempts and descendants."""
        return (wait(self._service.info(self.id))).usage

    def events(
        self, after: str | None = None, *, follow: bool = True, timeout: Duration | None = None, children: bool = False
    ) -> Iterator[Event]:
        """Its events from the start, or after a cursor, until it ends. `timeout` is the longest wait for the next.

        With `children`, those of all its descendants are among them.
        """
        return iter(run_events(self._service, self.id, after, follow, timeout, children=children))


class Session(Handle):
    """One conversation."""

    def messages(self) -> list[Message]:
        """The conversation so far, followed by the prompts that wait for their turn."""
        return wait(SessionService(self._service, self.id).messages())

    def retry(self) -> list[str]:
        """Requeue the session's parked steps. Returns the ids of the runs that were requeued."""
        return wait(self._service.retry_session(self.id))

    def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        """Answer a `ctx.wait_for` of the active run, or else of the next. False if the `key` was seen before."""
        return wait(self._service.signal(name, payload, key, run=None, session=self.id))

    def events(
        self, after: str | None = None, *, follow: bool = True, timeout: Duration | None = None
    ) -> Iterator[Event]:
        """As `Run.events`, for all its runs. It goes on for ever, unless `follow` is False."""
        return iter(feeds.SessionEvents(self._service, self.id, after, follow, timeout))

    def usage(self) -> Usage:
        return wait(SessionService(self._service, self.id).usage())

    def doc(self, document: Document | str) -> Any:
        """A document's value, as a dict or its model."""
        return (wait(SessionService(self._service, self.id).snapshot(document))).value

    def doc_snapshot(self, document: Document | str) -> DocumentSnapshot:
        """A document's value with its revision."""
        return wait(SessionService(self._service, self.id).snapshot(document))

    def update_doc(self, document: Document | str, value: Any, *, revision: int) -> int:
        """Replace a document if it is still at that revision, or raise `Conflict`. Returns the new revision."""
        return wait(SessionService(self._service, self.id).update_doc(document, value, revision))

    def watch_doc(self, document: Document | str, *, timeout: Duration | None = None) -> Iterator[DocumentChanged]:
        """JSON Patches: first one that gives the whole document, and then one for each change."""
        return iter(feeds.DocumentChanges(self._service, self.id, document, timeout))

    def files(self) -> dict[str, bytes]:
        """The files of its `Virtual` or `Sandbox` workspace, by path. Links and empty folders are left out."""
        return wait(SessionService(self._service, self.id).files())

    def diff(self) -> bytes:
        """That workspace's changes since its seed, as a patch for `git apply`. `.git` is left out."""
        return wait(session_files.diff(self._service, self.id))

    def write_files(self, files: Mapping[str, str | bytes | None]) -> None:
        """Write to that workspace, all at once, while no run is active. None removes a file or a folder."""
        wait(SessionService(self._service, self.id).write_files(files))

    def append(
        self, messages: str | Message | Iterable[Message | Mapping[str, str]], *, role: str = "assistant"
    ) -> None:
        """Add a text in that role, or messages, with no model request. They come after the active run, if any."""
        wait(SessionService(self._service, self.id).append(messages, role))

    def reset(self) -> None:
        """Start the model's context afresh. The journal, the documents and the workspace stay."""
        wait(SessionService(self._service, self.id).reset())

    def set_model(self, model: str | None) -> None:
        """Use this model from the next request on, or with None each agent's own."""
        wait(SessionService(self._service, self.id).set_model(model))

    def fork(self, id: str | None = None, *, at: str | None = None) -> "Session":
        """Copy the conversation, documents and files as they are, or were `at` a run, a RUN:STEP or a cursor."""
        return Session(self._owner, wait(SessionService(self._service, self.id).fork(id, at)))


class Batch(Handle):
    """The runs that were submitted under one name, which is its `id`."""

    def counts(self) -> BatchCounts:
        return wait(batches.counts(self._service, self.id))

    @overload
    def results(self, *, timeout: Duration | None = None, returns: TypeForm[T]) -> Iterator[ItemResult[T]]: ...
    @overload
    def results(self, *, timeout: Duration | None = None, returns: None = None) -> Iterator[ItemResult]: ...
    def results(self, *, timeout: Duration | None = None, returns: Any = None) -> Iterator[ItemResult]:
        """Each run's outcome as it ends, until all have. `timeout` is the longest wait for the next."""
        read = reader(returns)
        return (typed_item(item, read) for item in feeds.BatchResults(self._service, self.id, timeout))

    def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> int:
        """Cancel its unfinished runs. Returns how many."""
        return wait(batches.cancel(self._service, self.id, compensate, Note(by, reason)))

    def retry(self) -> int:
        """Resume its failed runs, and requeue its parked ones. Returns how many."""
        return wait(batches.retry(self._service, self.id))


class Client(Blocking):
    """Submits work and follows it. One client serves all of a process's threads, and survives a fork."""

    def submit(self, agent: str, prompt: Prompt, **options: Unpack[SubmitOptions]) -> Run:
        """Give an agent a prompt. Once this returns, the run is stored."""
        return Run(self, wait(self._service.submit(submissions.for_agent(agent, prompt, options))))

    def enqueue(self, task: str, arguments: object = None, **options: Unpack[SubmitOptions]) -> Run:
        """Run a task with a mapping of arguments. Once this returns, the run is stored."""
        return Run(self, wait(self._service.submit(submissions.for_task(task, arguments, options))))

    def submit_many(
        self, target: str, inputs: Iterable[object], *, batch: str, **options: Unpack[SubmitOptions]
    ) -> Batch:
        """Submit prompts to an agent, or arguments to a task. Calling it again adds only the missing inputs."""
        wait(batches.submit(self._service, batches.prepare(target, inputs, batch, options)))
        return Batch(self, batch)

    def batch(self, name: str) -> Batch:
        return Batch(self, checks.text(name, "The batch's name"))

    def runs(self, **filters: Unpack[RunFilter]) -> RunPage:
        """A page of runs, newest first."""
        return wait(batches.page(self._service, filters))

    def run(self, run_id: str) -> Run:
        return Run(self, run_id)

    def session(self, session_id: str) -> Session:
        return Session(self, checks.text(session_id, "The session id"))

    def schedule(
        self, name: str, cron: str, target: str, input: object = None, **options: Unpack[ScheduleOptions]
    ) -> ScheduleInfo:
        """Submit `input` to an agent or a task at each tick. This replaces a schedule of the same name."""
        return wait(schedules.put(self._service, name, cron, target, input, options))

    def schedules(self, **filters: Unpack[ScheduleFilter]) -> SchedulePage:
        """The schedules that `schedule` made."""
        return wait(schedules.page(self._service, filters))

    def unschedule(self, name: str) -> bool:
        """Remove a schedule. Its runs go on. False if there was none."""
        return wait(schedules.remove(self._service, name))

    def pending(self) -> list[RunInfo]:
        """The unfinished runs, oldest first, each with what it waits for."""
        return wait(self._service.pending())

    def questions(self, *, session: str | None = None) -> list[Question]:
        """The open questions, oldest first: all, or those of one session's runs and their descendants."""
        return wait(questions.listed(self._service, session))

    def answer(self, id: str, value: Any, *, by: str | None = None) -> None:
        """Answer a question with text or other JSON data. It is answered once: a second try raises `Conflict`."""
        return wait(questions.answer(self._service, id, value, Note(by)))

    def approvals(self) -> list[Approval]:
        """The open requests for approval, oldest first."""
        return wait(self._service.approvals())

    def approve(
        self, id: str, *, by: str | None = None, reason: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> None:
        """Let the call go ahead. A request is decided once: a second try raises `Conflict`, with the first.

        `arguments` replace those of the same names. If the tool refuses them, the call asks again, with the `problem`.
        """
        wait(self._service.decide(id, "approved", Note(by, reason), arguments))

    def deny(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Refuse the call. The model is told the reason, and a task fails with it."""
        wait(self._service.decide(id, "denied", Note(by, reason)))
