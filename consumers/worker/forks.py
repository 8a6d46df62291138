"""Make a process that a tool forks an ordinary one, with none of the worker's signal handling."""

import os
import signal
import socket
import threading
from typing import Any

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_DEFAULTS: tuple[Any, ...] = (signal.SIG_DFL, signal.default_int_handler)


class Forks:
    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._handlers: dict[int, Any] = {}
        self._masks = threading.local()
        self._is_worker = True
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._reset)

    def own(self, number: int) -> None:
        """The signal's present handler is the worker's. One that the app sets is inherited as usual."""
        self._handlers[number] = signal.getsignal(number)

    def _block(self) -> None:
        # A signal that is sent straight after the fork must wait until the handlers are gone.
        self._masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.before)

    def _reset(self) -> None:
        if self._is_worker:
            self._is_worker = False
            signal.set_wakeup_fd(-1)
            for number, default in zip(_SIGNALS, _DEFAULTS, strict=True):
                if signal.getsignal(number) is self._handlers.get(number):
                    signal.signal(number, default)
            self._line.close()
        self._unblock()
