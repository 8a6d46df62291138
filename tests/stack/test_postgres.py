"""The archive's tests, on a real PostgreSQL."""

import os

import pytest

from state.lifecycle.test_archive import *  # noqa: F403
from state.lifecycle.test_erasure import test_nothing_of_a_principal_is_left  # noqa: F401
from support.stores import PostgresArchive


@pytest.fixture
def archive(tmp_path):
    with PostgresArchive(tmp_path) as archive:
        os.environ["PERDURE_ARCHIVE_URL"] = archive.url
        yield archive
