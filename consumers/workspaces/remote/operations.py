"""One operation of operations.sh in a sandbox: its request, its reply, and the ways in which it can fail."""

import asyncio
import base64
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from perdure.consumers.errors import Transient
from perdure.state.common import redaction

T = TypeVar("T")

_GRACE_SECONDS = 2  # the worker's own limit comes first, so that it knows why a command ended
_NOISE_CHARS = 500


class Service(Protocol):
    """`RemoteWorkspace`, which documents these."""

    rolls_back: bool

    async def open(self, name: str) -> None: ...
    async def execute(self, name: str, command: str, input: str, on_output: Callable[[str], None]) -> int: ...
    async def snapshot(self, name: str) -> str: ...
    async def restore(self, name: str, snapshot: str) -> None: ...


class Unreachable(ConnectionError):
    """An operation failed, and changed nothing. After a plain `ConnectionError`, that is not known."""


class Refused(Unreachable):
    """The sandbox has another owner."""

    def __init__(self) -> None:
        super().__init__("another attempt has taken over the sandbox")


class Code(IntEnum):
    OUTSIDE = 70
    MISSING = 71
    NOT_A_FILE = 72
    IS_A_FOLDER = 73
    OTHER_OWNER = 74


class Request(NamedTuple):
    operation: str
    fields: Sequence[bytes] = ()
    content: bytes = b""
    seconds: float = 100.0
    most_bytes: int = 128 * 1024 * 1024
    """Of output."""
    on_output: Callable[[str], object] = lambda text: None


class Reply(NamedTuple):
    output: str
    code: int | None
    """None if it passed a limit, and may still be running."""
    is_full: bool = False

    @property
    def has_exited(self) -> bool:
        """By itself, and not by a signal."""
        return self.code is not None and 0 <= self.code < 128

    def data(self) -> bytes:
        try:
            return base64.b64decode(self.output)
        except ValueError:
            raise ConnectionError("the sandbox's service changed the output of a command") from None


async def perform(service: Service, name: str, token: str, request: Request) -> Reply:
    command = f"{_script()}main {name} {token} {request.operation} {math.ceil(request.seconds) + _GRACE_SECONDS}\n"
    input = base64.b64encode(_joined(request.fields) + request.content).decode()
    output = _Output(token, request)
    running = asyncio.ensure_future(_execute(service, name, command, input, output.add))
    ends: list[asyncio.Future[Any]] = [running, output.full]
    try:
        await asyncio.wait(ends, timeout=request.seconds, return_when=asyncio.FIRST_COMPLETED)
        code = running.result() if running.done() else None
    finally:
        running.cancel()
        output.is_closed = True
    if output.verdict == "refused":
        raise Refused
    if output.verdict is None and code is not None:
        said = redaction.redact(output.before[-_NOISE_CHARS:]).strip()
        raise ConnectionError(f"the sandbox did not run perdure's script, and gave exit code {code}: {said!r}")
    return Reply("".join(output.texts), None if output.full.done() else code, output.full.done())


async def ask(service: Service, what: str, work: Awaitable[T], seconds: float = 600.0) -> T:
    """Call a method that is safe to call again."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except Exception as error:
        why = _without_secrets(service, error)
    raise Unreachable(f"the sandbox could not be {what}: {why}")  # out here, so that no traceback has the original


async def _execute(service: Service, name: str, command: str, input: str, on_output: Callable[[str], None]) -> int:
    try:
        code = await service.execute(name, command, input, on_output)
    except Transient as error:
        failure: Exception = Unreachable(f"the sandbox could not be reached: {_without_secrets(service, error)}")
    except Exception as error:
        failure = ConnectionError(f"the connection to the sandbox was lost: {_without_secrets(service, error)}")
    else:
        if isinstance(code, int):
            return code
        failure = ConnectionError(f"{type(service).__name__}.execute gave no exit code")
    raise failure


def _without_secrets(service: Service, error: Exception) -> str:
    attributes = vars(service)
    named = {name: value for name, value in attributes.items() if redaction.is_secret_name(name)}
    with redaction.hiding([named, *redaction.marked_in(attributes)]):
        return redaction.error_text(error, named=not isinstance(error, Transient))


def _joined(fields: Iterable[bytes]) -> bytes:
    return b"".join(field + b"\0" for field in fields)


@cache
def _script() -> str:
    return Path(__file__).with_name("operations.sh").read_text()


class _Output:
    """Drops what a login script prints before the operation's first line, and keeps to the limit after it."""

    def __init__(self, token: str, request: Request) -> None:
        self.before, self.texts, self.is_closed = "", list[str](), False
        self.verdict: str | None = None
        self.full: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._token, self._room, self._on_output = token, request.most_bytes, request.on_output

    def add(self, text: str) -> None:
        if self.is_closed or self.full.done():
            return
        if self.verdict is None and not (text := self._after_first_line(text)):
            return
        if len(encoded := text.encode("utf-8", "replace")) > self._room:
            self.full.set_result(None)
        self.texts.append(encoded[: self._room].decode(errors="ignore"))
        self._room -= len(encoded)
        self._on_output(self.texts[-1])

    def _after_first_line(self, text: str) -> str:
        self.before = self.before[-_NOISE_CHARS:] + text
        for verdict in ("started", "refused"):
            _, found, rest = self.before.partition(f"{self._token} {verdict}\n")
            if found:
                self.verdict = verdict
                return rest
        return ""
