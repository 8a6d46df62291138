"""Serve a worker's metrics. The port is in the supervisor, so its clients may use up few files and threads."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

MOST_CONNECTIONS = 16
_LONGEST_SECONDS = 10.0


class _Handler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


class MetricsPort(ThreadingMixIn, WSGIServer):
    """A scrape takes milliseconds, so at the limit the oldest connection makes way for the new one."""

    daemon_threads = True
    request_queue_size = 2048

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family = found[0][0]
        self._opened: dict[socket.socket, float] = {}
        self._slots = threading.Semaphore(MOST_CONNECTIONS)
        super().__init__((str(found[0][4][0]), port), _Handler)
        self.set_app(make_wsgi_app(registry))
        threading.Thread(target=self.serve_forever, name="perdure-metrics", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        if not self._slots.acquire(blocking=False):
            for oldest in list(self._opened)[:1]:
                _cut(oldest)
            self._slots.acquire()
        self._opened[request] = time.monotonic()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        del self._opened[request]
        super().shutdown_request(request)
        self._slots.release()

    def service_actions(self) -> None:
        for connection, since in self._opened.copy().items():
            if time.monotonic() - since > _LONGEST_SECONDS:
                _cut(connection)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client went away, or no thread could be started. The next scrape tries again."""

    def close_in_child(self) -> None:
        self.socket.close()
        for connection in self._opened:
            # Its handler's files keep a socket open after close().
            if (descriptor := connection.detach()) >= 0:
                socket.close(descriptor)


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
