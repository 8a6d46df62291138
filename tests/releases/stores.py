"""Stores that one version wrote, and what became of them under another. Each is made once."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from releases import dumps, states
from releases.site import Site
from support import ledger


@dataclass
class Written:
    folder: Path
    ids: dict
    described: dict
    dump: set


@dataclass
class Finished:
    described: dict
    outcome: dict
    effects: list
    dump: set
    problems: list


class Stores:
    def __init__(self, folders):
        self._folders, self._made = folders, {}

    def written(self, writer):
        return self._once(self._write, writer)

    def finished(self, writer, finisher):
        return self._once(self._finish, writer, finisher)

    def _once(self, make, *versions):
        if versions not in self._made:
            self._made[versions] = None  # a failure is slow, so it is not repeated
            self._made[versions] = make(self._folders.mktemp("store"), *versions)
        assert self._made[versions], "This store could not be made: see the first test that failed."
        return self._made[versions]

    def _write(self, folder, writer):
        with Site(folder) as site:
            call, worker = site.caller(writer), site.shop_worker(writer)
            ids = call(states.make)
            worker.kill()
            dump = dumps.read(site.raw, ids)
            return Written(folder, ids, call(states.describe, ids), dump)

    def _finish(self, folder, writer, finisher):
        written = self.written(writer)
        shutil.copytree(written.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("process-*"))
        with Site(folder) as site:
            call = site.caller(finisher)
            problems, described = site.problems(finisher), call(states.describe, written.ids)
            ledger.open_gate("fixed")
            worker = site.shop_worker(finisher)
            outcome = call(states.finish, written.ids)
            assert worker.stop().code == 0, worker.err
            dump = dumps.read(site.raw, outcome["ids"])
            problems += site.problems(*{writer, finisher})
            return Finished(described, outcome, ledger.entries(), dump, problems)
