"""A Redis of the test's own, on loopback, which can be killed and started again."""

import ctypes
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from perdure.state.redis.embedded import INSTALL_HINT, find_program
from support import eventually

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# The parent that a child dies with is the thread that started it, and this one lasts.
_starter = ThreadPoolExecutor(1)


def die_with_parent():
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, folder, *settings):
        self.folder, self.settings = folder, [str(setting) for setting in settings]
        self.folder.mkdir(exist_ok=True)
        # Held, but not listened on, so that nothing else is given the port while the server is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.raw = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 1), socket_timeout=60)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.raw.close()
        self._reserved.close()

    def start(self):
        program = find_program()
        assert program, INSTALL_HINT
        settings = f"--port {self.port} --bind 127.0.0.1 --appendonly yes --appendfsync always --logfile redis.log"
        self.process = _starter.submit(
            subprocess.Popen,
            [program, *settings.split(), "--save", "", *self.settings],
            cwd=self.folder,
            preexec_fn=die_with_parent,
            restore_signals=False,  # SIGXFSZ stays ignored, so a limit on its files' size looks like a full disk
        ).result()
        eventually(self._answers, "Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.raw.ping()
        except redis.ConnectionError:
            return False
