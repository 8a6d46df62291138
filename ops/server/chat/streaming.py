"""Send an answer as server-sent events, in the words of a protocol's writer."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Protocol

from perdure.ops.server.chat.chats import Answer
from perdure.ops.server.chat.deliveries import Deliveries
from perdure.ops.server.chat.follower import Follower
from perdure.ops.server.chat.transcript import Ending, Failed, Finished, Part
from perdure.ops.server.chat.visitor import Visitor
from perdure.ops.server.replies import to_json
from perdure.state.common.errors import NotFound, PerdureError

log = logging.getLogger("perdure.server")

Chunks = Iterator[dict[str, Any]]

UNAVAILABLE = "The chat's storage cannot be used now. Try again in a moment."
_NO_REGENERATING = "An answer cannot be regenerated, because its actions have happened. Ask again in a new message."
_LOOK_SECONDS = 1.0
_PING_SECONDS = 15.0


class Writer(Protocol):
    headers: Mapping[str, str]
    last_line: str

    def begin(self, answer: Answer) -> Chunks: ...
    def update(self, part: Part) -> Chunks: ...
    def end(self, ending: Ending) -> Chunks: ...


async def send(
    visitor: Visitor, answer: Answer, writer: Writer, deliveries: Deliveries, *, regenerates: bool = False
) -> AsyncIterator[str]:
    follower, ending, is_first = Follower(visitor, answer), None, True
    advancing: asyncio.Task[Ending | None] | None = None
    try:
        yield _frames(writer.begin(answer)) or ": started\n\n"
        sent = time.monotonic()
        while ending is None:
            advancing = advancing or asyncio.create_task(follower.advance())
            await asyncio.wait([advancing], timeout=_LOOK_SECONDS)
            # A stream that just closed would look like a complete answer.
            if why := visitor.must_leave():
                yield _frames(writer.end(Failed("disconnected", why))) + writer.last_line
                return
            frames = ""
            if advancing.done():
                ending, advancing = _result(advancing, answer.run), None
                if ending is not None:
                    follower.transcript.drop_unfinished_text()
                if regenerates and is_first and isinstance(ending, Finished):
                    ending = Failed("not_supported", _NO_REGENERATING)  # after the answer, which the client has dropped
                changes, is_first = follower.transcript.take_changes(), False
                frames = _frames(chunk for part in changes for chunk in writer.update(part))
            if frames or time.monotonic() - sent > _PING_SECONDS:
                yield frames or ": waiting\n\n"
                sent = time.monotonic()
        yield _frames(writer.end(ending)) + writer.last_line
        if follower.info is not None and not (isinstance(ending, Failed) and ending.code == "unavailable"):
            deliveries.add(follower.info)
    finally:
        if advancing is not None:
            advancing.cancel()
        follower.close()


def _result(advancing: asyncio.Task[Ending | None], run_id: str) -> Ending | None:
    try:
        return advancing.result()
    except NotFound:
        return Failed("not_found", "This chat has been deleted.")
    except PerdureError as error:
        log.error("The chat stream of %s ended early: %s", run_id, error)
        return Failed("unavailable", UNAVAILABLE)
    except Exception:  # such as from the app's `may_approve`
        log.exception("The chat stream of %s ended early", run_id)
        return Failed("unavailable", f"The server could not go on with this answer. (Reference: {run_id})")


def _frames(chunks: Iterable[dict[str, Any]]) -> str:
    return "".join(f"data: {to_json(chunk)}\n\n" for chunk in chunks)
