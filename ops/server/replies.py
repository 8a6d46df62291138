"""Responses, and the one shape that every error has."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from perdure.ops.rendering import jsonable
from perdure.state.common import checks, errors


@dataclass
class Problem:
    code: str
    message: str


@dataclass
class Error:
    error: Problem


class Forbidden(errors.PerdureError):
    """The token may not do this."""


class Json(JSONResponse):
    """ASCII, because stored text may hold lone surrogates."""

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


def to_json(content: Any) -> str:
    return json.dumps(jsonable(content), separators=(",", ":"))


def refusal(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return Json(Error(Problem(code, message)), status, headers)


# The first that fits is used.
_KINDS = (
    (errors.InvalidInput, 422, "invalid_input"),
    (errors.NotFound, 404, "not_found"),
    (Forbidden, 403, "forbidden"),
    (errors.ForeignSession, 403, "foreign_session"),
    (errors.SessionBusy, 409, "session_busy"),
    (errors.Conflict, 409, "conflict"),
    (errors.StoreFull, 507, "store_full"),
    (errors.ArchiveUnavailable, 503, "archive_unavailable"),
    (errors.StoreUnavailable, 503, "store_unavailable"),
    (errors.CorruptData, 502, "corrupt_data"),
    (errors.PerdureError, 502, "store_error"),
)
_HTTP_CODES = {400: "bad_request", 404: "not_found", 405: "method_not_allowed", 408: "timeout", 413: "too_large"}

ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused. Nothing was changed."},
    "5XX": {"model": Error, "description": "Redis is away, full or damaged."},
}


async def explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = "The body is not JSON, or is nested too deeply." if error.status_code == 400 else error.detail
        return refusal(error.status_code, _HTTP_CODES.get(error.status_code, "bad_request"), message, error.headers)
    if isinstance(error, RequestValidationError):
        return refusal(422, "invalid_input", _first_fault(error))
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    return refusal(status, code, str(error), {"Retry-After": "1"} if status == 503 else None)


def _first_fault(error: RequestValidationError) -> str:
    """pydantic's own report repeats the input, which may be large or private."""
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']}, at character {fault['loc'][-1]}."
    if tuple(fault["loc"]) == ("body",) and fault["type"] != "value_error":
        return "Send a JSON object as the body, with Content-Type: application/json."
    return f"{checks.brief('.'.join(map(str, fault['loc'])))}: {fault['msg'].removeprefix('Value error, ')}."
