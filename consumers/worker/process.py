"""The supervisor's handle on one child process."""

import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from perdure.consumers.definitions.mcp_server import Listing
from perdure.consumers.execution import liveness
from perdure.consumers.execution.containment import tags
from perdure.consumers.worker.catalog import Offer
from perdure.consumers.worker.child import Assignment
from perdure.consumers.worker.meter import AttemptReport, Meter
from perdure.state.commands.maintenance import CatalogEntry

WATCHED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD)


class Process:
    def __init__(self, task: Assignment, main: Callable[[socket.socket, int], None]) -> None:
        """Fork, and call `main` in the child with its end of the line and the supervisor's id."""
        self.task = task
        self.ready = self.retiring = self.leaving = self.hung = False
        self.failure: str | None = None
        self.offer: Offer | None = None
        """Its latest, until the supervisor has taken it."""
        self.listings: dict[str, Listing] = {}
        self.kill_at: float | None = None
        self.line, childs_end = socket.socketpair()
        self.line_open = True
        self._unread = b""
        supervisor = os.getpid()
        _flush()
        # Until the child has handlers of its own, a signal to it would wake the supervisor instead.
        signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                self.line.close()
                _become_child(lambda: main(childs_end, supervisor))
        except OSError:
            self.line.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, WATCHED_SIGNALS)
            childs_end.close()
        self.line.setblocking(False)

    def read_messages(self, meter: Meter | None) -> None:
        """Read the child's pending messages."""
        with suppress(BlockingIOError, ConnectionError):
            while chunk := self.line.recv(1 << 16):
                self._unread += chunk
            self.line_open = False
        *lines, self._unread = self._unread.split(b"\n")
        for message in map(json.loads, lines):
            self.ready |= "ready" in message
            self.retiring |= "retiring" in message
            self.leaving |= "leaving" in message
            self.failure = message.get("failed", self.failure)
            if "offer" in message:
                self.offer = Offer([CatalogEntry(**entry) for entry in message["offer"]], message["awaited"])
                self.listings = message["listings"]
            if meter is not None:
                meter.redis_failed(message.get("errors", 0))
                for step in message.get("steps", ()):
                    meter.attempted(AttemptReport(*step))

    def poll(self) -> str | None:
        """How the process ended, if it has."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid == 0:
            return None
        code = os.waitstatus_to_exitcode(status)
        if code >= 0:
            return f"exit code {code}"
        return signal.Signals(-code).name if -code in tuple(signal.Signals) else f"signal {-code}"

    def end_descendants(self) -> bool:
        """Once it has ended: kill what it started and did not release. Returns False if some of that may live on."""
        return not tags.supported() or tags.end(tags.of_process(liveness.identity_of(self.pid)))

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


def _become_child(main: Callable[[], None]) -> None:
    code = 1
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # A terminal's Ctrl-C reaches the whole group, and is the supervisor's to act on.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WATCHED_SIGNALS)
        main()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
