"""What follows when a call that has left gets no result. docs/reference/mcp.md has the same table."""

import re
from enum import Enum, auto

import mcp_types as codes
from mcp.shared.exceptions import MCPError

from perdure.consumers.mcp.http import HttpError


class Verdict(Enum):
    RENEW = auto()
    """It had not started. Send it again in a new session."""
    RELIST = auto()
    """It had not started. Send it again once the session knows which arguments go in headers too."""
    LATER = auto()
    """It had not started, and may be accepted later."""
    REFUSED = auto()
    """It had not started, and the model is told why."""
    CUT = auto()
    """It may have started."""


_REFUSALS = (
    codes.METHOD_NOT_FOUND,
    codes.INVALID_PARAMS,
    codes.MISSING_REQUIRED_CLIENT_CAPABILITY,
    codes.URL_ELICITATION_REQUIRED,
)
# Only with an error status. The SDK gives the same codes to a reply that it cannot read.
_MALFORMED = (codes.PARSE_ERROR, codes.INVALID_REQUEST)
# Not 408, 409 or any 5xx: a proxy also answers 502, 503 or 504 for a request that it has passed on.
_REFUSING_STATUSES = (400, 402, 403, 405, 406, 410, 411, 413, 414, 415, 422, 431)
_PASSING_STATUSES = (307, 308, 401, 404, 407, 421, 425, 429)
# With 400, from servers that follow the SDKs' examples, after a restart or a change of version.
_NO_SESSION = re.compile(
    r"(no valid|invalid|unknown|missing|expired)( or \w+)? session|session( id)? (not found|(has )?expired)"
    r"|session-id header is required|server not initialized|unsupported protocol version|no transport found",
    re.IGNORECASE,
)
# The TypeScript SDK gives this the code of invalid arguments, after the tool has run.
_INVALID_RESULT = re.compile(r"Invalid (tools/call|task creation) result")


def judge(error: Exception) -> Verdict:
    if not isinstance(error, MCPError) or _INVALID_RESULT.search(error.message):
        return Verdict.CUT
    if isinstance(error, HttpError) and (verdict := _by_status(error)):
        return verdict
    if error.code == codes.UNSUPPORTED_PROTOCOL_VERSION:
        return Verdict.RENEW
    if error.code == codes.HEADER_MISMATCH:
        return Verdict.RELIST
    return Verdict.REFUSED if error.code in _REFUSALS else Verdict.CUT


def _by_status(error: HttpError) -> Verdict | None:
    """None leaves it to the JSON-RPC code. Since 2026, an error that a tool raises has 400 or 404 too."""
    if error.status == 404 and error.had_session:
        return Verdict.RENEW
    if error.status == 400 and error.code != codes.INVALID_PARAMS and _NO_SESSION.search(error.message):
        return Verdict.RENEW
    if error.status in (400, 404) and error.is_rpc and error.code not in (codes.CONNECTION_CLOSED, *_MALFORMED):
        return None
    if error.status in _PASSING_STATUSES:
        return Verdict.LATER
    return Verdict.REFUSED if error.status in _REFUSING_STATUSES else Verdict.CUT
