"""Whether a run or a session exists for a confined caller."""

from perdure.state.common import identifiers
from perdure.state.common.scope import Scope
from perdure.state.redis.scripts import Call


def reaches_run(scope: Scope, run_id: str) -> Call[bool]:
    return Call("read_scope", bool, scope=scope.fields(), run=run_id)


def reaches_session(scope: Scope, session_id: str) -> Call[bool]:
    return Call("read_scope", bool, scope=scope.fields(), session=identifiers.opaque(session_id))
