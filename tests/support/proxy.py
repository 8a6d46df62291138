"""A proxy in front of the test's Redis, which can lose a request or its reply."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """`judge(request)` gives None to pass it on, 'before' to cut the line there, or 'after' to cut its reply."""

    def __init__(self, server, judge, on_cut=lambda: None, rewrite=lambda reply: reply):
        self.cuts = 0
        self._target, self._judge, self._on_cut, self._rewrite = ("127.0.0.1", server.port), judge, on_cut, rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lines = []
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(self._listener, *self._lines)

    def cut_all(self):
        lines, self._lines = self._lines, []
        _close(*lines)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far, doomed = socket.create_connection(self._target), threading.Event()
                except OSError:
                    _close(near)
                    continue
                for line in (near, far):
                    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._lines += [near, far]
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=(near, far, doomed), daemon=True).start()

    def _requests(self, near, far, doomed):
        with suppress(OSError):
            while request := near.recv(1 << 20):
                verdict = self._judge(request)
                if verdict == "before":
                    self._cut()
                    break
                if verdict == "after":
                    doomed.set()
                far.sendall(request)
        _close(near, far)

    def _replies(self, near, far, doomed):
        with suppress(OSError):
            while reply := far.recv(1 << 20):
                if doomed.is_set():
                    self._cut()
                    break
                near.sendall(self._rewrite(reply))
        _close(near, far)

    def _cut(self):
        self._on_cut()
        self.cuts += 1


def _close(*lines):
    for line in lines:
        with suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)
        line.close()
