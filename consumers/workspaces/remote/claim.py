"""One attempt's hold on its session's sandbox. It runs on the service loop.

The sandbox stores its owner's token, and refuses operations with any other. A claim reads that token, asks Redis
whether the attempt still has its step, and replaces the token if it is unchanged. So an attempt that was given up for
dead cannot take the sandbox back, and no clock decides.

With roll-back, the sandbox also stores which snapshot its files equal, and clears that before any change.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from perdure.consumers.workspaces.remote import operations, service_loop
from perdure.consumers.workspaces.remote.operations import Code, Refused, Reply, Request, Service, Unreachable
from perdure.state.common.checks import brief

_CHANGING = ("run", "write", "remove")
_CLAIM_SECONDS = 30.0
_CLAIM_TRIES = 5
_MAX_ID_CHARS = 1000


async def _always() -> bool:
    return True


async def _no_snapshot() -> str:
    return ""


class Claim:
    def __init__(
        self,
        service: Service,
        name: str,
        is_held: Callable[[], Awaitable[bool]] = _always,
        committed: Callable[[], Awaitable[str]] = _no_snapshot,
    ) -> None:
        self._service, self._name, self._is_held, self._committed = service, name, is_held, committed
        self._id, self._token = secrets.token_hex(8), ""
        self._turn = asyncio.Lock()
        self._is_taken = False
        self._may_be_running = False
        self._is_spoiled = False
        """A change was cut, so the files must not be committed, even if the caller goes on."""
        self.needs_snapshot = False

    async def take(self) -> None:
        """Open the sandbox, end what earlier attempts left running, and undo what they did not commit."""
        async with self._turn:
            await self._take()

    async def evict(self) -> None:
        """Only end what is running."""
        await self._replace_owner(from_others=True)

    async def release(self) -> None:
        """Another step has used the sandbox, so the next operation takes it anew."""
        async with self._turn:
            self._is_taken = self._is_spoiled = self.needs_snapshot = False

    async def perform(self, request: Request) -> Reply:
        """When this returns, nothing that the operation started is running."""
        async with self._turn:
            if not self._is_taken:
                await self._take()
            had_changes = self.needs_snapshot
            self.needs_snapshot |= self._service.rolls_back and request.operation in _CHANGING
            try:
                return await self._perform(request)
            except Refused:
                # Taking it again would silently undo this attempt's own changes.
                self._is_taken = self.needs_snapshot = had_changes
                raise
            except ConnectionError as error:
                self._is_spoiled |= not isinstance(error, Unreachable)
                raise

    async def snapshot(self) -> str:
        async with self._turn:
            if self._is_spoiled:
                raise ConnectionError("the connection to the sandbox was lost in the middle of a change")
            await self._stop()
            snapshot = await self._new_snapshot()
            await self._note(b"current", snapshot)  # refused if another attempt has touched the files meanwhile
            self._is_taken = self.needs_snapshot = False
            self._forget_token()
            return snapshot

    async def _take(self) -> None:
        service, name = self._service, self._name
        await operations.ask(service, "opened", service.open(name))
        current, first = await self._replace_owner(from_others=True)
        if service.rolls_back:
            # Until a step commits a snapshot, the one to go back to is known only to the sandbox.
            if not (wanted := await self._committed() or first):
                wanted = await self._new_snapshot()
                self._forget_token()
                await self._replace_owner(from_others=True)
                await self._note(b"first", wanted)
            elif current != wanted:
                await self._note(b"current", "")
                await operations.ask(service, "restored", service.restore(name, wanted))
                await self._replace_owner(from_others=True)
                if wanted == first:
                    await self._note(b"first", first)
            if current != wanted:
                await self._note(b"current", wanted)
        self._is_taken = True

    async def _perform(self, request: Request) -> Reply:
        await self._stop()
        try:
            self._may_be_running = True
            reply = await operations.perform(self._service, self._name, self._token, request)
            # After a kill, the script may not have cleaned up, or another attempt may have taken the sandbox.
            self._may_be_running = not reply.has_exited
        except Unreachable:
            self._may_be_running = False
            raise
        except BaseException as error:
            service_loop.submit(self._stop_if_possible())
            if isinstance(error, ConnectionError) and request.operation not in _CHANGING:
                raise Unreachable(*error.args) from None
            raise
        try:
            await self._stop()
        except Unreachable as error:
            raise ConnectionError(f"it is not known how an operation ended, because {error}") from None
        return reply

    async def _stop(self) -> None:
        """A new token also keeps out an operation that is still on its way."""
        if self._may_be_running:
            await self._replace_owner(from_others=False)

    async def _stop_if_possible(self) -> None:
        async with self._turn:
            with suppress(ConnectionError):  # then its timeout or the next claim ends it
                await self._stop()

    async def _replace_owner(self, *, from_others: bool) -> list[str]:
        """Returns the ids of the current snapshot and of the first, each '' if there is none."""
        owner, token = self._token, f"{self._id}-{secrets.token_hex(4)}"
        for _ in range(_CLAIM_TRIES):
            if not (await self._is_held() if from_others else owner.startswith(self._id)):
                break
            request = Request("claim", [owner.encode()], seconds=_CLAIM_SECONDS)
            try:
                reply = await operations.perform(self._service, self._name, token, request)
                said = reply.data().decode(errors="replace")
            except ConnectionError as error:
                raise Unreachable(*error.args) from None
            if reply.code == 0 and said.count("\0") == 1:
                self._token, self._may_be_running = token, False
                return said.split("\0")
            if reply.code != Code.OTHER_OWNER:
                raise Unreachable(f"the sandbox could not be claimed: {said.strip()[-300:] or 'it did not answer'}")
            owner = said
        raise Refused

    def _forget_token(self) -> None:
        """A snapshot of a whole machine has the token in it. Restoring that must not make this attempt the owner."""
        self._id = secrets.token_hex(8)

    async def _new_snapshot(self) -> str:
        snapshot = await operations.ask(self._service, "saved", self._service.snapshot(self._name))
        if not (isinstance(snapshot, str) and 0 < len(snapshot) <= _MAX_ID_CHARS and snapshot.isprintable()):
            raise Unreachable(
                f"{type(self._service).__name__}.snapshot gave {brief(snapshot)}, "
                f"and must give an id of 1 to {_MAX_ID_CHARS:,} printable characters"
            )
        return snapshot

    async def _note(self, which: bytes, snapshot: str) -> None:
        if (await self._perform(Request("note", [which, snapshot.encode()]))).code != 0:
            raise Unreachable("the sandbox could not write to its folder ~/.perdure")
