"""The asyncio client, and its handles. Each method does what its namesake in client.py does."""

from typing import Any, Self, Unpack

from perdure.producers import submissions
from perdure.producers.background import await_
from perdure.producers.client import Connected, Handle
from perdure.producers.submissions import SubmitOptions
from perdure.state import checks
from perdure.state.checks import Duration
from perdure.state.history import Message
from perdure.state.views import Approval, RunInfo, Status


class AsyncRun(Handle):
    """A `Run` whose methods are awaited."""

    async def status(self) -> Status:
        return (await self.info()).status

    async def info(self) -> RunInfo:
        return await await_(self._service.info(self.id))

    async def result(self, timeout: Duration | None = None) -> Any:
        return await await_(self._service.result(self.id, timeout))

    async def retry(self) -> None:
        await await_(self._service.retry(self.id))

    async def cancel(self, *, compensate: bool = False, by: str | None = None, reason: str | None = None) -> bool:
        return await await_(self._service.cancel(self.id, compensate, by, reason))

    async def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        return await await_(self._service.signal(name, payload, key, run=self.id, session=None))


class AsyncSession(Handle):
    """A `Session` whose methods are awaited."""

    async def messages(self) -> list[Message]:
        return await await_(self._service.messages(self.id))

    async def retry(self) -> list[str]:
        return await await_(self._service.retry_session(self.id))

    async def signal(self, name: str, payload: Any = None, *, key: str | None = None) -> bool:
        return await await_(self._service.signal(name, payload, key, run=None, session=self.id))


class AsyncClient(Connected):
    """A `Client` whose methods are awaited, but for `run` and `session`. It works on any event loop."""

    async def submit(self, agent: str, prompt: str, **options: Unpack[SubmitOptions]) -> AsyncRun:
        return AsyncRun(self, await await_(self._service.submit(submissions.for_agent(agent, prompt, options))))

    async def enqueue(self, task: str, arguments: object = None, **options: Unpack[SubmitOptions]) -> AsyncRun:
        return AsyncRun(self, await await_(self._service.submit(submissions.for_task(task, arguments, options))))

    def run(self, run_id: str) -> AsyncRun:
        return AsyncRun(self, run_id)

    def session(self, session_id: str) -> AsyncSession:
        return AsyncSession(self, checks.text(session_id, "The session id"))

    async def pending(self) -> list[RunInfo]:
        return await await_(self._service.pending())

    async def approvals(self) -> list[Approval]:
        return await await_(self._service.approvals())

    async def approve(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        await await_(self._service.decide(id, "approved", by, reason))

    async def deny(self, id: str, *, by: str | None = None, reason: str | None = None) -> None:
        await await_(self._service.decide(id, "denied", by, reason))

    async def close(self) -> None:
        await await_(self._service.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
