"""What a front end's request asks for, in either protocol."""

import base64
import json
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote_to_bytes

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import ClientDisconnect

from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model.prompts import File

MOST_REPLIES = 1000
_MOST_PARTS = 100

Id = Annotated[str, Field(min_length=1, max_length=500)]


class Body(BaseModel):
    """Unknown fields are dropped, because front ends add their own."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


B = TypeVar("B", bound=Body)


class TooLarge(InvalidInput):
    """The body is over the limit."""


@dataclass(frozen=True)
class UserMessage:
    id: str
    prompt: str | list[str | File]


@dataclass(frozen=True)
class Reply:
    """To a request for approval or a question. The `payload` is None if the user declines to give one."""

    id: str
    payload: Any


@dataclass(frozen=True)
class ChatInput:
    """With no `message`, it asks for the rest of the answer whose id is `continues`, or else of the latest."""

    chat: str
    message: UserMessage | None = None
    replies: list[Reply] = field(default_factory=list)
    continues: str | None = None
    regenerates: bool = False


async def read_json(request: Request, most_bytes: int) -> Any:
    # A form of another site cannot send this type, so a login by cookie cannot be used from there.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidInput("Send a JSON object as the body, with Content-Type: application/json.")
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > most_bytes:
                raise TooLarge(f"The request is larger than {most_bytes:,} bytes. Attach less, or start a new chat.")
        return json.loads(body)
    except TooLarge:
        raise
    except (ValueError, RecursionError, ClientDisconnect):
        raise InvalidInput("The body is not JSON, or is nested too deeply.") from None


def parse(kind: type[B], value: object, where: str = "body") -> B:
    """pydantic's own report repeats the input, which may be large or private."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise InvalidInput(f"{checks.brief('.'.join(map(str, (where, *fault['loc']))))}: {problem}.") from None


def user_message(id: str, parts: list[str | File]) -> UserMessage:
    parts = [part for part in parts if isinstance(part, File) or part.strip()]
    if not parts:
        raise InvalidInput("The message is empty. Send text or a file.")
    if len(parts) > _MOST_PARTS:
        raise InvalidInput(f"The message has over {_MOST_PARTS} parts. Send fewer files at a time.")
    return UserMessage(id, parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts)


def file_from_url(url: str, media_type: str | None, name: str | None) -> File:
    """Fetching any other URL would let a user make the server call addresses of their choice."""
    head, comma, data = url.partition(",")
    if not comma or not head.lower().startswith("data:"):
        raise InvalidInput("An attachment is a link, and links are not fetched. Send its content, as a data: URL.")
    media_type = media_type or head[len("data:") :]
    if head.lower().endswith(";base64"):
        return file_from_base64(data, media_type, name)
    return _file(unquote_to_bytes(data.encode(errors="replace")), media_type, name)


def file_from_base64(data: str, media_type: str | None, name: str | None) -> File:
    try:
        content = base64.b64decode(data, validate=True)
    except ValueError:
        raise InvalidInput("An attachment is not base64: encode it, with padding and no line breaks.") from None
    return _file(content, media_type, name)


def _file(content: bytes, media_type: str | None, name: str | None) -> File:
    """A browser gives no type for a file whose extension it does not know."""
    return File(content, (media_type or "").partition(";")[0].strip() or "application/octet-stream", name or None)
