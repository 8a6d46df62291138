"""The blocking client, and its handles."""

import asyncio
import weakref
from typing import Any, Self, TypeVar, Unpack

from perdure.producers import background, submissions
from perdure.producers.background import wait
from perdure.producers.service import Service
from perdure.producers.submissions import SubmitOptions
from perdure.state import checks
from perdure.state.checks import Duration
from perdure.state.history import Message
from perdure.state.scripts import Call
from perdure.state.views import Approval, RunInfo, Status

T = TypeVar("T")


class Connected:
    """Holds a connection, which opens on first use and closes when its holder is gone."""

    def __init__(self, url: str | None = None, *, namespace: str | None = None) -> None:
        """Use the Redis at `url` or PERDURE_URL, or else the embedded server that runs in this folder."""
        self._service = Service(url, namespace)
        weakref.finalize(self, _close_soon, self._service).atexit = False


class Blocking(Connected):
    def close(self) -> None:
        wait(self._service.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        return wait(self._service.run(call))


def _close_soon(service: Service) -> None:
    if loop := background.running_loop():
        asyncio.run_coroutine_threadsafe(service.close(), loop)


class Handle:
    """Names something stored, and holds no state of it."""

    def __init__(self, owner: Connected, id: str) -> None:
        self._owner = owner
        self._service = owner._service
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

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the answer. Raises `RunFailed`, `RunCancelled`, `NeedsAttention` or `WaitTimeout`."""
        return wait(self._service.result(self.id, timeout))

    def retry(self) -> None:
        """Resume a failed run from its failed step, or requeue a parked one. Finished steps stand."""
        wait(self._service.retry(self.id))

    def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> bool:
        """Stop the run and its descendants, and undo its effects if asked. False if it had already ended.

        A `never` tool in flight is allowed to finish, so the run may take that long to end.
        """
        return wait(self._service.cancel(self.id, compensate, by, reason))

    def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        """As `Session.signal`, for this run, even if it has not started."""
        return wait(self._service.signal(name, payload, key, run=self.id, session=None))


class Session(Handle):
    """One conversation."""

    def messages(self) -> list[Message]:
        """The conversation so far, followed by the prompts that wait for their turn."""
        return wait(self._service.messages(self.id))

    def retry(self) -> list[str]:
        """Requeue the session's parked steps. Returns the ids of the runs that were requeued."""
        return wait(self._service.retry_session(self.id))

    def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        """Answer a `ctx.wait_for` of the active run, or else of the next. False if the `key` was seen before."""
        return wait(self._service.signal(name, payload, key, run=None, session=self.id))


class Client(Blocking):
    """Submits work and follows it. One client serves all of a process's threads, and survives a fork."""

    def submit(self, agent: str, prompt: str, **options: Unpack[SubmitOptions]) -> Run:
        """Give an agent a prompt. Once this returns, the run is stored."""
        return Run(self, wait(self._service.submit(submissions.for_agent(agent, prompt, options))))

    def enqueue(self, task: str, arguments: object = None, **options: Unpack[SubmitOptions]) -> Run:
        """Run a task with a mapping of arguments. Once this returns, the run is stored."""
        return Run(self, wait(self._service.submit(submissions.for_task(task, arguments, options))))

    def run(self, run_id: str) -> Run:
        return Run(self, run_id)

    def session(self, session_id: str) -> Session:
        return Session(self, checks.text(session_id, "The session id"))

    def pending(self) -> list[RunInfo]:
        """The unfinished runs, oldest first, each with what it waits for."""
        return wait(self._service.pending())

    def approvals(self) -> list[Approval]:
        """The open requests for approval, oldest first."""
        return wait(self._service.approvals())

    def approve(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Let the call go ahead. A request is decided once: a second try raises `Conflict`, with the first."""
        wait(self._service.decide(id, "approved", by, reason))

    def deny(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Refuse the call. The model is told the reason, and a task fails with it."""
        wait(self._service.decide(id, "denied", by, reason))
