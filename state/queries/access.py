"""Whether a run or a session exists for a confined caller."""

from perdure.state.common.scope import Scope
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Hashed


@script("queries.scope")
def reaches(scope: Scope, *, run: str | None = None, session: Hashed | None = None) -> Call[bool]: ...
