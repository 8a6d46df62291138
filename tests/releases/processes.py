"""Real processes that run a chosen version, forked from one that has the slow imports done."""

import itertools
import json
import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.metadata import distribution

from releases import versions
from support import eventually

_LONGEST_LIFE_SECONDS = 600
_numbers = itertools.count(1)
_forker = multiprocessing.get_context("forkserver")
_forker.set_forkserver_preload(["releases.preload"])


def entry_point(package, group="console_scripts"):
    return distribution(package).entry_points.select(group=group)[package]


def _main(version, env, folder, output, function, arguments):
    os.setsid()
    signal.alarm(_LONGEST_LIFE_SECONDS)  # in case the test's process is killed first
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(output.with_suffix(suffix), os.O_WRONLY | os.O_APPEND), descriptor)
    paths = [str(path) for path in (version.folder, versions.ROOT / "tests") if path]
    os.environ.clear()
    os.environ.update(env, PYTHONPATH=os.pathsep.join(paths))
    os.chdir(folder)
    sys.path[:0] = paths
    import_module("perdure")
    assert versions.loaded() == version.name, f"{versions.loaded()} was imported in place of {version.name}"
    function(*arguments)


def _run_program(program, *arguments):
    sys.argv = [program, *map(str, arguments)]
    sys.exit(entry_point(program).load()())


def _answer_calls(pipe):
    with suppress(EOFError):
        while True:
            module, name, arguments = pipe.recv()
            try:
                value = getattr(import_module(module), name)(*arguments)
                versions.loaded()
                pipe.send((json.dumps(value), None))  # as JSON, since a version's classes mean nothing to another
            except BaseException:
                pipe.send((None, traceback.format_exc()))


class Process:
    def __init__(self, version, env, folder, function, *arguments):
        self.version = version
        self._output = folder / f"process-{next(_numbers)}"
        for suffix in (".out", ".err"):
            self._output.with_suffix(suffix).touch()
        self._process = _forker.Process(target=_main, args=(version, env, folder, self._output, function, arguments))
        self._process.start()

    @property
    def out(self):
        return self._output.with_suffix(".out").read_text()

    @property
    def err(self):
        return self._output.with_suffix(".err").read_text()

    @property
    def code(self):
        return self._process.exitcode

    def wait(self):
        eventually(lambda: self.code is not None, f"a process of {self.version.name} to end", timeout=90)
        return self

    def stop(self):
        self._process.terminate()
        return self.wait()

    def kill(self):
        """End it and its children at once, as the loss of their host would."""
        if self.code is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self.wait()


class Command(Process):
    """A package's console script, such as `perdure` or `rq`."""

    def __init__(self, version, env, folder, *arguments):
        super().__init__(version, env, folder, _run_program, *arguments)

    def json(self, code=0):
        assert self.wait().code == code, self.out + self.err
        return json.loads(self.out)


class Caller(Process):
    """Calls functions of these tests in a process where `perdure` is the chosen version."""

    def __init__(self, version, env, folder):
        self._pipe, theirs = _forker.Pipe()
        super().__init__(version, env, folder, _answer_calls, theirs)
        theirs.close()

    def __call__(self, function, *arguments):
        self._pipe.send((function.__module__, function.__name__, arguments))
        value, error = self._pipe.recv()
        assert error is None, f"Under {self.version.name}:\n{error}"
        return json.loads(value)
