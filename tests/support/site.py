"""One store with everything that a test starts on it. Its guarantees are checked when the test ends."""

import itertools
import os
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from perdure import Admin, App, Client, testing
from perdure.ops.testing import clock
from perdure.producers.background import wait
from perdure.state.queries import overview
from perdure.state.redis.keys import Keys
from support import eventually, ledger
from support.api import Api
from support.cluster import Cluster, needs_one_server
from support.processes import Command
from support.server import RedisServer

TESTS = os.path.dirname(os.path.dirname(__file__))
_APP_OPTIONS = ("lifespan", "on", "schedules", "model_limits", "tenant_limits")


class Site:
    def __init__(self, folder, url, server=None):
        self.folder, self.url, self._server = folder, url, server
        self.cluster = server if isinstance(server, Cluster) else None
        self.raw = server and server.raw
        self.key = Keys()
        self.stack = ExitStack()
        self.client, self.admin = Client(url), Admin(url)
        self.commands = []
        self.is_unchecked = False
        self.damaged = []
        """Ids of the runs that the test breaks on purpose. Nothing else may have a problem."""

    @property
    def server(self):
        self.needs_one_server()
        return self._server

    def needs_one_server(self, what="the server itself"):
        if self.cluster:
            needs_one_server(what)

    def start(self, *arguments, **env):
        command = Command(arguments, {**os.environ, "PERDURE_URL": self.url, **env}, self.folder)
        self.commands.append(command)
        self.stack.callback(command.kill)
        return command

    def cli(self, *arguments, code=0, **env):
        command = self.start(*arguments, **env).wait()
        assert command.code == code, command.out + command.err
        assert "Traceback" not in command.err
        return command

    def killed_at_every_point(self, *arguments):
        """Run a command again and again, killed one point later each time, until it gets to its end."""
        for point in itertools.count():
            command = self.start(*arguments, DIE_AT=str(point)).wait()
            assert command.code in (0, -signal.SIGKILL), command.err
            self.commands.remove(command)
            yield point
            if command.code == 0:
                return

    def worker(self, *flags, app="tasks", **env):
        """Start `perdure worker` on one of tests/apps."""
        return self.start("worker", f"apps.{app}:app", *flags, **env).wait_for_log("is ready")

    def api(self, *flags, **env):
        """Start `perdure serve`."""
        return self.stack.enter_context(Api(self.start("serve", "--port", 0, *flags, **env)))

    def serve(self, *, agents=(), tasks=(), **options):
        """Run steps in the test's own process, until the test ends or the returned stack is closed."""
        app = App(agents, tasks, **{name: options.pop(name) for name in _APP_OPTIONS if name in options})
        return self.run_app(app, **options)

    def run_app(self, app, **options):
        stack = self.stack.enter_context(ExitStack())
        stack.enter_context(testing.worker(app, self.url, **options))
        return stack

    def model(self, script=("ok",)):
        model = self.stack.enter_context(testing.ScriptedModel(script))
        os.environ.update(model.env)
        return model

    def call(self, call):
        """Call a script."""
        self.needs_one_server()

        async def run():
            return await self.client.__perdure__.pipelines.first.run(call)

        return wait(run())

    def skip_time(self, seconds):
        clock.jump(self.client, seconds)

    def skip(self, seconds):
        """Move the clock once the workers are at rest, and wait until they are again."""
        testing.Clock(self.client).skip(seconds)

    def events(self, run, kind=None):
        return [entry for entry in self.admin.journal(run.id) if kind in (None, entry.type)]

    def await_messages(self):
        """Until the partitions have heard from each other, if a worker can see to that."""

        def is_at_rest():
            fleet = wait(overview.read(self.client.__perdure__.pipelines))
            return not (fleet.messages and fleet.overview.workers)

        eventually(is_at_rest)

    def reaches(self, run, status):
        """Wait for a status, and return the run's info."""
        try:
            if self.cluster:
                eventually(lambda: run.status() == status)
                self.await_messages()
            return eventually(lambda: (info := run.info()).status == status and info)
        except AssertionError:
            raise AssertionError(f"Never {status}: {run.info()}") from None

    def close(self):
        try:
            self.stack.close()
            problems = [] if self.is_unchecked else self.admin.doctor().problems
            assert [problem for problem in problems if not problem.startswith(tuple(self.damaged))] == []
        finally:
            self.client.close()
            self.admin.close()


@contextmanager
def fresh_site(make=RedisServer):
    """For programs other than tests: a new server or cluster, in a clean environment."""
    with tempfile.TemporaryDirectory(prefix="perdure-") as folder:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(
            PATH=path, HOME=folder, PYTHONPATH=os.pathsep.join([TESTS, str(Path(TESTS).parent / "benchmarks")])
        )
        os.environ.update({ledger.FOLDER_VARIABLE: folder, "LONGEST_LIFE_SECONDS": "3600"})
        with make(Path(folder) / "redis") as server:
            site = Site(Path(folder), server.url, server)
            try:
                yield site
            finally:
                site.close()
