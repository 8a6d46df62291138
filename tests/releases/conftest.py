import os

import pytest

from releases import versions
from releases.site import Site
from releases.stores import Stores


def pytest_configure():
    """This runs before pytest-xdist starts its processes, so they do not race to install."""
    try:
        for release in versions.RELEASES:
            versions.install(release)
    except versions.NotInstalled as error:
        raise pytest.UsageError(str(error)) from None


@pytest.fixture(autouse=True)
def clean_environment():
    """In place of the other tests' fixture. A site gives each of its processes a clean environment."""
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


@pytest.fixture(scope="session", params=versions.RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    return Stores(tmp_path_factory)
