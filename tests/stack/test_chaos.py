"""A short seeded run of `make chaos`, and one seed of `make chaos-sharpness`."""

import os
import re
import subprocess
import sys

import pytest
from chaos import cluster_faults
from chaos.defences import DEFENCES
from chaos.faults import KINDS

from support.site import TESTS

pytestmark = pytest.mark.timeout(900)


def run(program, *arguments):
    """In a process of its own, because a trial changes the environment and what workers are forked from."""
    command = [sys.executable, "-m", f"chaos.{program}", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": TESTS}, stdout=subprocess.PIPE, text=True) as trial:
        try:
            said = trial.stdout.read()
            assert trial.wait() == 0, said
        finally:
            trial.terminate()
    return said


def counts(said, title):
    line = re.search(f"^{title}: (.*)", said, re.MULTILINE)[1]
    return {name: int(count.replace(",", "")) for name, _, count in (each.rpartition(" ") for each in line.split(", "))}


def test_every_kind_of_fault_loses_nothing_and_doubles_nothing():
    said = run("run", "--seed", 1, "--runs", 400, "--faults", len(KINDS))
    assert counts(said, "Faults") == dict.fromkeys(KINDS, 1)
    assert sum(counts(said, "Runs").values()) > 400
    harms = {
        "runs that waited across a deploy", "runs parked by changed code", "runs parked by a wrong key",
        "threads refused", "files refused", "writes failed on a full disk", "shells orphaned", "signals at a run's end",
    }  # fmt: skip
    assert harms <= counts(said, "Harm done").keys()
    met = {"aborted", "uncertain", "not_done", "late", "parked", "retried", "cancelled", "spawned"}
    assert met <= counts(said, "Journal entries").keys()


def test_nor_does_any_on_a_cluster():
    said = run("run", "--cluster", "--seed", 1, "--runs", 400, "--faults", len(cluster_faults.KINDS))
    assert counts(said, "Faults") == dict.fromkeys(cluster_faults.KINDS, 1)
    assert {"failovers", "nodes added", "slots left half moved"} <= counts(said, "Harm done").keys()


def test_the_ordinary_mix_catches_the_removal_of_each_defence():
    assert f"Caught: {len(DEFENCES)} of {len(DEFENCES)}" in run("sharpness", "--seeds", 4177)
