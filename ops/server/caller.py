"""The caller of a route: its token's role and scope."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer

from perdure.ops.admin.service import JournalEntry
from perdure.ops.server.replies import Forbidden
from perdure.ops.server.tokens import Role, Token
from perdure.producers.service import Service
from perdure.state.common import checks
from perdure.state.common.errors import NotFound, StoreError
from perdure.state.common.paging import Paging
from perdure.state.model.actions import Note
from perdure.state.model.views import RunInfo, StepInfo
from perdure.state.queries import access
from perdure.state.queries import runs as run_queries

log = logging.getLogger("perdure.action")

SEARCH_SECONDS = 0.1
_RUN_OR_STEP = re.compile(r"(run_[0-9a-f]{20})(?::[0-9a-z.]*[0-9a-z])*")

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in the page. It may hold fewer, or none.")]
Cursor = Annotated[str | None, Query(description="From the page before.")]

Traced = TypeVar("Traced", StepInfo, JournalEntry)

# The guard checks tokens. This only describes them in the OpenAPI document.
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


@dataclass(frozen=True)
class Caller:
    service: Service
    token: Token

    def paging(self, limit: int, cursor: str | None) -> Paging:
        return Paging(limit, cursor, self.token.scope, SEARCH_SECONDS)

    def shown(self, items: Iterable[Traced]) -> list[Traced]:
        """A traceback has lines of the app's source, which are not for a confined token."""
        return [replace(item, traceback=None) if self.token.scope else item for item in items]

    def note(self, by: str | None, reason: str | None) -> Note:
        return Note(by, reason, self.token.name)

    def did(self, action: str, subject: str, by: str | None) -> None:
        token = self.token.name
        fields = {"action": action, "subject": subject, "token": token, "by": by and by[:200]}
        log.info("%s %s, with the token %s, by %s", action, subject, token, checks.brief(by), extra={"fields": fields})

    async def check_run(self, run_id: str) -> None:
        """A run outside the token's scope looks the same as a missing run."""
        run_queries.check_run_id(run_id)
        if self.token.scope and not await self.service.about(run_id, access.reaches(self.token.scope, run=run_id)):
            raise run_queries.no_such_run(run_id)

    async def check_session(self, session_id: str) -> None:
        if self.token.scope and not await self.service.about_session(
            session_id, access.reaches(self.token.scope, session=session_id)
        ):
            raise NotFound(f"There is no session {checks.brief(session_id)} that this token can reach.")

    async def without_others(self, text: str) -> str:
        """Take out the ids of the runs that the token cannot reach, such as one that holds a key that it wants."""
        hidden = {run for run in set(_RUN_OR_STEP.findall(text)) if not await self._reaches(run)}
        return _RUN_OR_STEP.sub(lambda found: "(another's)" if found[1] in hidden else found[0], text)

    async def view(self, run: RunInfo) -> RunInfo:
        """The run, with no traceback and nothing of the runs out of reach that it waits for."""
        run = replace(run, steps=tuple(self.shown(run.steps)))
        if self.token.scope is None or run.waits_for is None:
            return run
        steps = [replace(s, waits_for=s.waits_for and await self.without_others(s.waits_for)) for s in run.steps]
        behind = run.behind if run.behind and await self._reaches(run.behind) else None
        return replace(run, waits_for=await self.without_others(run.waits_for), behind=behind, steps=tuple(steps))

    async def _reaches(self, run_id: str) -> bool:
        try:
            return not self.token.scope or await self.service.about(
                run_id, access.reaches(self.token.scope, run=run_id)
            )
        except StoreError:
            return False


def _needing(role: Role, *, unconfined: bool = False) -> Callable[..., Awaitable[Caller]]:
    async def caller(request: Request, _: Annotated[Any, Depends(_BEARER)]) -> Caller:
        token: Token = request.scope["token"]
        if token.role < role:
            raise Forbidden(f"The token {token.name} has the role {token.role.name}, and this needs {role.name}.")
        if unconfined and token.scope:
            raise Forbidden(f"The token {token.name} is confined, and this is about the whole namespace.")
        return Caller(request.app.state.service, token)

    return caller


Reader = Annotated[Caller, Depends(_needing(Role.read))]
Producer = Annotated[Caller, Depends(_needing(Role.produce))]
Operator = Annotated[Caller, Depends(_needing(Role.operate))]
FleetReader = Annotated[Caller, Depends(_needing(Role.read, unconfined=True))]
FleetOperator = Annotated[Caller, Depends(_needing(Role.operate, unconfined=True))]
