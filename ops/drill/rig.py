"""A process that imports the app once, and forks a real worker whenever the drill asks for one."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perdure.consumers.definitions import app as apps
from perdure.consumers.execution import fault_points
from perdure.consumers.worker.child import die_with
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.startup import preload
from perdure.consumers.worker.supervisor import Supervisor
from perdure.ops.drill.trace import Tracer, Trap
from perdure.ops.telemetry import logs
from perdure.state.common.errors import PerdureError
from perdure.state.redis.store import Store


class Rig:
    """The drill's side of the rig. The workers' output goes to `log`."""

    def __init__(self, app: str, log: Path) -> None:
        self._log = log
        self._worker = ""
        ours, theirs = socket.socketpair()
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with theirs, ours, log.open("w") as output:
            command = [sys.executable, "-m", __name__, app, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=env, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            self._line = ours.makefile("rw")

    def start_worker(self, url: str, namespace: str, trace: Path, trap: Trap | None, redis_pid: int) -> None:
        order = {"url": url, "namespace": namespace, "trace": str(trace), "redis_pid": redis_pid}
        with suppress(OSError):
            print(json.dumps(order | {"trap": trap and asdict(trap)}), file=self._line, flush=True)
            self._worker = self._line.readline().strip()
        if not self._worker:
            raise self.failure()

    def worker_is_alive(self) -> bool:
        try:
            os.kill(int(self._worker), 0)  # sends nothing
        except (ProcessLookupError, ValueError):
            return False
        return True

    def kill_worker(self) -> None:
        while self.worker_is_alive():
            with suppress(ProcessLookupError):
                os.killpg(int(self._worker), signal.SIGKILL)
            time.sleep(0.005)
        self._worker = ""

    def failure(self) -> PerdureError:
        return PerdureError(
            f"The drill's worker ended. It said: {self._log.read_text(errors='replace').strip()[-1000:]}"
        )

    def close(self) -> None:
        self.kill_worker()
        with suppress(OSError):
            self._line.close()
        self._process.kill()
        self._process.wait()


def _serve(app: str, line: socket.socket) -> None:
    logs.start()
    preload(loaded := apps.load(app))
    loaded.__perdure__.require(loaded.agents)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a dead worker's id is gone at once
    rig = os.getpid()
    with line.makefile("rw") as orders:
        for order in orders:
            if (pid := os.fork()) == 0:
                try:
                    os.setsid()
                    die_with(rig)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _work(app, **json.loads(order))
                except PerdureError as error:
                    print(error, flush=True)
                finally:
                    os._exit(1)
            print(pid, file=orders, flush=True)


def _work(app: str, url: str, namespace: str, trace: str, trap: dict[str, Any] | None, redis_pid: int) -> None:
    # A tool that makes a Client of its own must not reach the real store.
    os.environ.update(PERDURE_URL=url, PERDURE_NAMESPACE=namespace)
    fault_points.hook = Tracer(Path(trace), Trap(**trap) if trap else None, redis_pid)
    supervisor = Supervisor(Store(url, namespace), Settings(name="drill", unknown_grace=0))
    supervisor.prepare(app, schedules=False)
    supervisor.run()


if __name__ == "__main__":
    try:
        _serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
    except PerdureError as error:
        sys.exit(str(error))
