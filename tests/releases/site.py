"""One namespace on a real Redis, with its archive and its ledger, and the processes that use it."""

import os
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from releases.processes import Caller, Command
from support import eventually, ledger
from support.server import RedisServer

PREFIX = "rq:perdure:perdure:"
# Half a year away, so that only a skip of the clock brings a tick.
_TICK_MONTH = (datetime.now(UTC) + timedelta(days=183)).month


class Site:
    """All its state is in `folder`, so a copy of that is a copy of the site."""

    def __init__(self, folder, **env):
        self.folder, self.stack, self._processes = folder, ExitStack(), []
        self._server = RedisServer(folder / "redis")
        self.raw = self._server.raw
        self.env = {name: os.environ[name] for name in ("PATH", "LANG", "LD_LIBRARY_PATH") if name in os.environ}
        self.env |= {
            "HOME": str(folder),
            "PYDANTIC_AI_NO_BANNER": "1",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "PERDURE_URL": self._server.url,
            "PERDURE_ARCHIVE_URL": f"sqlite:///{folder}/archive.db",
            "TICK_MONTH": str(_TICK_MONTH),
            ledger.FOLDER_VARIABLE: str(folder),
            **env,
        }

    def __enter__(self):
        os.environ[ledger.FOLDER_VARIABLE] = str(self.folder)
        self.stack.enter_context(self._server)
        return self

    def __exit__(self, *_):
        self.stack.close()
        for process in self._processes:
            print(f"--- {process.version.name}\n{process.err[-4000:]}")

    def caller(self, version):
        return self._own(Caller(version, self.env, self.folder))

    def start(self, version, *arguments, **env):
        return self._own(Command(version, self.env | env, self.folder, *arguments))

    def worker(self, version, app, *flags):
        # It moves nothing to the archive by itself, however far the clock is skipped.
        flags = ("--name", version.name, "--archive-after", 10**8, *flags)
        worker = self.start(version, "perdure", "worker", f"releases.{app}", *flags)
        eventually(lambda: "is ready" in worker.err or worker.code is not None, f"a worker of {version.name}")
        assert worker.code is None, worker.err
        return worker

    def shop_worker(self, version, *flags):
        worker = self.worker(version, "shop:app", "--queues", "default,later", *flags)
        eventually(lambda: self.raw.exists(f"{PREFIX}ticks"), "the worker to note its schedule")
        return worker

    def problems(self, *versions):
        """What each version's `perdure doctor` finds."""
        doctors = [self.start(version, "perdure", "doctor", "--json") for version in versions]
        found = [doctor.json() for doctor in doctors]
        assert all(each["runs"] for each in found), "doctor saw no run"
        unchecked = [warning for each in found for warning in each["warnings"] if "not checked" in warning]
        return [problem for each in found for problem in each["problems"]] + unchecked

    def _own(self, process):
        self._processes.append(process)
        self.stack.callback(process.kill)
        return process
