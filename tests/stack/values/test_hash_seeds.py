"""An input with sets is the same input in a process with another hash seed, and after an upgrade."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from releases import versions
from support import eventually, ledger

FIRST_RELEASE = versions.RELEASES[0]


def environment(site, version, seed):
    """Forked commands would all have one seed, so these are started afresh."""
    if version.commit:
        versions.install(version)
    path = os.pathsep.join(str(each) for each in (version.folder, os.environ["PYTHONPATH"]) if each)
    return {**os.environ, "PERDURE_URL": site.url, "PYTHONHASHSEED": str(seed), "PYTHONPATH": path}


def submit(env, tasks):
    done = subprocess.run([sys.executable, "-m", "apps.tagging", *tasks], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(tasks, done.stdout.split(), strict=True))


@contextmanager
def worker(env):
    with subprocess.Popen([sys.executable, "-m", "perdure", "worker", "apps.tagging:app"], env=env) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("before", "flows"), [(versions.TODAY, ["flow"]), (FIRST_RELEASE, ["flow", "lossy"])], ids=["today", "upgrade"]
)
def test_nothing_is_repeated_refused_or_asked_again(site, before, flows):
    first, second = environment(site, before, 1), environment(site, versions.TODAY, 2)
    ids = submit(first, ["publish", *flows])
    runs = {task: site.client.run(id) for task, id in ids.items()}
    with worker(first):
        (request,) = eventually(site.client.approvals, timeout=90)
        eventually(lambda: all("'go'" in (runs[flow].info().waits_for or "") for flow in flows))
        eventually(lambda: ledger.count("index") == 3)
    assert ("site" in request.arguments) == (before is FIRST_RELEASE)

    assert submit(second, list(ids)) == ids
    site.client.approve(request.id)
    for flow in flows:
        runs[flow].signal("go")
    with worker(second):
        results = [run.result(60) for run in runs.values()]
    assert results == [[True, "blog"], [True, True], None][: len(runs)]
    assert len(site.events(runs["publish"], "asked")) == ledger.count("publish") == 1
    assert (ledger.count("index"), ledger.count("save")) == (3, flows.count("lossy"))
