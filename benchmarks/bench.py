"""What the benchmarks share: a fresh server in a clean environment, and how a figure is printed."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import ledger
from support.server import RedisServer
from support.site import TESTS, Site


@contextmanager
def fresh_site():
    with tempfile.TemporaryDirectory(prefix="perdure-bench-") as folder:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=folder, PYTHONPATH=os.pathsep.join([TESTS, str(Path(__file__).parent)]))
        os.environ[ledger.FOLDER_VARIABLE] = folder
        with RedisServer(Path(folder) / "redis") as server:
            site = Site(Path(folder), server.url, server)
            try:
                yield site
            finally:
                site.close()


def report(what, figure, target=None, met=None):
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"  {what:<58}{figure:>16}   {verdict}".rstrip(), flush=True)


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]
