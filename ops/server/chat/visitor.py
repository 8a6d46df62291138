"""Who is chatting, and the store as they may reach it."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from perdure.producers.service import Service
from perdure.state.common.scope import Scope
from perdure.state.model.views import Approval
from perdure.state.queries import access
from perdure.state.redis.scripts import Call

T = TypeVar("T")


class Runner(Protocol):
    def __call__(self, work: Coroutine[Any, Any, T], /) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Visitor:
    service: Service
    run: Runner
    """Runs a coroutine on the service's event loop, which in an app is not the request's."""
    scope: Scope | None
    may_approve: Callable[[Approval], Awaitable[bool]]
    token: str | None = None
    """The name of the HTTP API's token."""
    debounce: float | None = None
    labels: Mapping[str, str] | None = None
    must_leave: Callable[[], str | None] = lambda: None
    """Why an open stream has to end now, if it has."""

    @property
    def principal(self) -> str | None:
        return self.scope.principal if self.scope else None

    async def read(self, run_id: str, call: Call[T]) -> T:
        return await self.run(self.service.about(run_id, call))

    async def reaches(self, chat: str) -> bool:
        if self.scope is None:
            return True
        return await self.run(self.service.about_session(chat, access.reaches(self.scope, session=chat)))
