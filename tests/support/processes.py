"""The `perdure` command as a real process, forked from one that has the slow imports done."""

import itertools
import json
import multiprocessing
import os
import signal
import sys
from contextlib import suppress

import psutil

from support import crashing, eventually

_numbers = itertools.count(1)
_forker = multiprocessing.get_context("forkserver")
_forker.set_forkserver_preload(["support.preload"])


def _main(arguments, env, folder, output):
    from perdure.ops.cli import main

    sys.dont_write_bytecode = True  # as in conftest.py
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    signal.alarm(int(env.get("LONGEST_LIFE_SECONDS", 600)))  # in case the test's process is killed first
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{output}.{suffix}", os.O_WRONLY | os.O_APPEND), descriptor)
    if "DIE_AT" in env:
        crashing.die_at(int(env["DIE_AT"]))
    if "FREEZE_AT" in env:
        crashing.die_at(int(env["FREEZE_AT"]), signal.SIGSTOP)
    sys.argv = ["perdure", *arguments]
    main()


def running(arguments):
    """The processes with exactly these arguments. It only looks."""
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == arguments]


class Command:
    def __init__(self, arguments, env, folder, output=None):
        self.arguments = [str(argument) for argument in arguments]
        self._output = (output or folder) / f"command-{next(_numbers)}"
        for suffix in (".out", ".err"):
            self._output.with_suffix(suffix).touch()
        self._process = _forker.Process(target=_main, args=(self.arguments, env, folder, self._output))
        self._process.start()
        self.pid = self._process.pid

    @property
    def out(self):
        return self._output.with_suffix(".out").read_text()

    @property
    def err(self):
        return self._output.with_suffix(".err").read_text()

    @property
    def code(self):
        return self._process.exitcode

    def json(self):
        return json.loads(self.out)

    def wait(self):
        eventually(lambda: self.code is not None, f"perdure {self.arguments} to end", timeout=90)
        return self

    def wait_for_log(self, text):
        eventually(lambda: text in self.err or self.code is not None, f"{text!r} in the log")
        assert text in self.err, self.err
        return self

    def children(self):
        return psutil.Process(self.pid).children()

    def signal(self, number):
        os.kill(self.pid, number)

    def signal_all(self, number):
        """Signal the command and its children at once, as the fate of their host would."""
        os.killpg(self.pid, number)

    def kill(self):
        if self.code is None:
            for end in (self.signal_all, self.signal):
                with suppress(ProcessLookupError):
                    end(signal.SIGKILL)
        self.wait()
