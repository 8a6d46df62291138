"""The demo's temporary environment: a private Redis, a model, an order book and workers."""

import os
import secrets
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from perdure.ops.admin.client import Admin
from perdure.ops.demo import shop
from perdure.ops.printing import say
from perdure.ops.testing.model_server import ScriptedModel
from perdure.ops.testing.script import Reply
from perdure.producers.client import Client
from perdure.state.common.errors import PerdureError
from perdure.state.redis import embedded
from perdure.state.redis.fake_server import fake_server

LEASE_SECONDS = 2
_PATIENCE_SECONDS = 180
_SCRIPT = (
    Reply(calls=[("find_order", {"order_id": "7"})]),
    Reply(calls=[("refund", {"order_id": "7", "cents": 2400})]),
    Reply("I am sorry about the teapot. I have refunded $24.00 for order 7.", delay=1.5),
)
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "LANG", "LD_LIBRARY_PATH", "RQ_KEY_PREFIX")


class Stage:
    def __init__(self, stack: ExitStack, model: str | None, url: str | None, namespace: str | None) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="perdure-demo-")))
        self.book = str(self._folder / "orders.db")
        with closing(sqlite3.connect(self.book)) as connection:
            connection.executescript(shop.SCHEMA)
        url, namespace = url or self._start_redis(), namespace or f"demo-{secrets.token_hex(3)}"
        self.client = stack.enter_context(Client(url, namespace=namespace))
        self.admin = stack.enter_context(Admin(url, namespace=namespace))
        self.scripted = None if model else stack.enter_context(ScriptedModel(_SCRIPT))
        if self.scripted is None:
            say(f"Model: {model}")
            inherited = os.environ | {shop.MODEL_VARIABLE: model or ""}
        else:
            say(f"Model: a scripted one at {self.scripted.url}, not a real one. Use --model for a real one.")
            inherited = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
            inherited |= self.scripted.env | {
                "HOME": str(self._folder),
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            }
        self._env = inherited | {"PERDURE_URL": url, "PERDURE_NAMESPACE": namespace, shop.BOOK_VARIABLE: self.book}
        self._log = self._folder / "worker.log"

    def start_worker(self) -> None:
        command = [sys.executable, "-m", "perdure", "worker", f"{shop.__name__}:app", "--name", "worker"]
        with self._log.open("w") as log:
            self.worker = subprocess.Popen(
                [*command, "--lease", str(LEASE_SECONDS)], env=self._env, cwd=self._folder, stdout=log, stderr=log
            )
        self._stack.callback(_stop, self.worker)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self.worker.poll() is not None or time.monotonic() > deadline:
                said = self._log.read_text(errors="replace").strip()[-1000:]
                raise PerdureError(f"The demo cannot go on. Its worker said: {said}")
            time.sleep(0.02)

    def _start_redis(self) -> str:
        if embedded.find_program() is None:
            say("Redis: none is installed, so this runs on fakeredis over TCP, which keeps nothing on disk.")
            return self._stack.enter_context(fake_server())
        server = embedded.EmbeddedServer(self._folder / "redis")
        self._stack.callback(server.stop)
        server.start()
        say("Redis: a private server with appendfsync always, removed at the end.")
        return server.url


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.send_signal(signal.SIGTERM)
    try:
        worker.wait(5)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
