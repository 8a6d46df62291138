"""What the peers share: the workload's shape, and servers that do not outlive the measurement."""

import asyncio
import ctypes
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp

STEPS, TEXT = 10, "x" * 1024
HERE, VENV = Path(__file__).resolve().parent, Path(sys.prefix)
HOST = "127.0.0.1"

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def free_ports(count):
    probes = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def program(name, *folders):
    """Look in the given folders first, then on PATH."""
    for folder in (*folders, None):
        if found := shutil.which(name, path=folder):
            return found
    raise RuntimeError(f"{name} is missing: run benchmarks/peers/install")


def npm_version(package):
    return json.loads((package / "package.json").read_text())["version"]


class Site:
    """One peer's temporary folder, its processes and the client's connections."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.logs = folder, stack, {}
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        stack.push_async_callback(self.http.close)

    def start(self, name, *command, stop=signal.SIGKILL, **options):
        def die_with_parent():
            if _prctl:
                _prctl(_PR_SET_PDEATHSIG, stop)

        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [str(part) for part in command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent,
                **options,
            )
        self.stack.callback(process.wait)
        self.stack.callback(process.send_signal, stop)
        self.logs[process] = log
        return process

    def check(self):
        for process, log in self.logs.items():
            if process.poll():
                raise RuntimeError(f"{log.stem} ended with status {process.returncode}: {log.read_text()[-400:]}")

    async def ready(self, attempt):
        """Repeat the attempt until the servers are up far enough for it to succeed."""
        deadline = time.monotonic() + 60
        while True:
            self.check()
            try:
                return await attempt()
            except Exception:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.2)

    async def post(self, port, path, body=None):
        async with self.http.post(f"http://{HOST}:{port}{path}", json=body) as response:
            if not response.ok:
                raise RuntimeError(f"{path} answered {response.status}: {await response.text()}")
            return await response.json()
