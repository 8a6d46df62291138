import os
import secrets
import sys

import pytest

from perdure.state.common import encryption
from support import ledger
from support.cluster import Cluster
from support.server import RedisServer
from support.site import TESTS, Site
from support.stores import SqliteArchive

_OUTER_ENV = dict(os.environ)
_KEPT = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST")


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="Run the tests that have a store on a Redis Cluster.")


def pytest_collection_modifyitems(config, items):
    def runs_on_a_cluster(item):
        is_twin = hasattr(item, "callspec") and item.callspec.params.get("both") == "memory"
        has_store = {"site", "memory", "both"} & set(item.fixturenames)
        return has_store and not is_twin and not item.get_closest_marker("one_server")

    if config.getoption("cluster"):
        items[:] = filter(runs_on_a_cluster, items)


def pytest_collection_finish():
    sys.dont_write_bytecode = True  # a test may rewrite a module within the second by which its cache is checked
    # pytest parses each plugin's package anew as it is imported. That fails on Python 3.11 if the collector comes in
    # between and logs a traceback of an earlier test's (CPython issue 106905), so only the tests are parsed.
    sys.meta_path[:] = [each for each in sys.meta_path if type(each).__name__ != "AssertionRewritingHook"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except pytest.skip.Exception:
        for site in item.funcargs.values():
            if isinstance(site, Site):
                site.is_unchecked = True  # halfway, perhaps with damage that it would have mended
        raise


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Three primaries with a replica each. It takes seconds to start, so the tests of one process take turns on it."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster_site(tmp_path, shared_cluster):
    shared_cluster.flush()
    yield from _site_on(tmp_path, shared_cluster)


@pytest.fixture(autouse=True)
def clean_environment(tmp_path, monkeypatch):
    """No test, and nothing that a test starts, sees the developer's keys, home folder or Redis."""
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=str(tmp_path), PYTHONPATH=TESTS, **{ledger.FOLDER_VARIABLE: str(tmp_path)})
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    encryption.load()
    monkeypatch.chdir(tmp_path)
    yield
    current = os.environ["PYTEST_CURRENT_TEST"]
    os.environ.clear()
    os.environ.update(_OUTER_ENV, PYTEST_CURRENT_TEST=current)


@pytest.fixture
def outer_env():
    """For the tools that download packages or models."""
    return dict(_OUTER_ENV)


@pytest.fixture
def site(tmp_path, request):
    """A real Redis. Name the fixtures that set variables before this one."""
    if request.config.getoption("cluster"):
        yield request.getfixturevalue("cluster_site")
        return
    yield from _real_site(tmp_path, "redis")


@pytest.fixture
def elsewhere(tmp_path):
    """A second server."""
    yield from _real_site(tmp_path, "other-redis")


def _real_site(folder, name):
    with RedisServer(folder / name) as server:
        yield from _site_on(folder, server)


def _site_on(folder, server):
    site = Site(folder, server.url, server)
    yield site
    for command in site.commands:
        print(f"--- perdure {command.arguments[:3]}\n{command.err[-5000:]}")
    site.close()


@pytest.fixture
def archive(tmp_path):
    """SQLite. Under `make test-stack`, the archive's tests run again on PostgreSQL."""
    with SqliteArchive(tmp_path) as archive:
        os.environ["PERDURE_ARCHIVE_URL"] = archive.url
        yield archive


@pytest.fixture
def memory(tmp_path, request):
    """fakeredis, for logic that does not depend on the server."""
    if request.config.getoption("cluster"):
        yield request.getfixturevalue("cluster_site")
        return
    site = Site(tmp_path, f"memory://{secrets.token_hex(4)}")
    yield site
    site.close()


@pytest.fixture(params=["site", "memory"])
def both(request):
    return request.getfixturevalue(request.param)
