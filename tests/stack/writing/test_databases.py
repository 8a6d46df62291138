"""The tests of an app's database, on a real PostgreSQL and with async engines."""

import asyncio

import pytest
from producers.test_database import *  # noqa: F403
from producers.test_database import notes
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from perdure.sql import Outbox
from support import eventually
from support.stores import PostgresArchive


@pytest.fixture(scope="module")
def postgres():
    with PostgresArchive(None) as server:
        yield server


def pytest_generate_tests(metafunc):
    """Only the tests that start workers use the second URL."""
    code, drivers = metafunc.function.__code__, ["psycopg"]
    if "worker" in code.co_names:
        drivers += ["psycopg_async"] if "postgres" in code.co_varnames else ["psycopg_async", "aiosqlite"]
    metafunc.parametrize("urls", drivers, indirect=True)


@pytest.fixture
def urls(request, tmp_path, postgres):
    if request.param == "aiosqlite":
        return [f"sqlite{driver}:///{tmp_path}/shop.db" for driver in ("", "+aiosqlite")]
    postgres.sql("drop schema public cascade; create schema public")
    return [postgres.url.replace("postgresql", f"postgresql+{driver}") for driver in ("psycopg", request.param)]


def test_async_connections_and_sessions_are_awaited(database, site):
    async def produce():
        outbox = Outbox(engine := create_async_engine(database.workers_url))
        async with engine.begin() as connection:
            await outbox.enqueue(connection, "note", {"number": 1}, session="s")
        async with AsyncSession(engine) as session:
            await outbox.enqueue(session, "note", {"number": 2}, session="s")
            await session.rollback()
            await outbox.enqueue(session, "note", {"number": 3}, session="s")
            await session.commit()
        await engine.dispose()

    database.worker(site)
    asyncio.run(produce())
    eventually(lambda: notes() == [1, 3])


def test_work_goes_on_after_the_database_restarts(database, site, postgres):
    command = database.worker(site)
    site.client.enqueue("ship", {"item": "a"}).result(60)
    postgres.stop()
    run = site.client.enqueue("ship", {"item": "b"})
    command.wait_for_log("could not be relayed")
    postgres.start()
    database.engine.dispose()
    with database.engine.begin() as connection:
        Outbox(database.engine).enqueue(connection, "note", {"number": 1})
    assert run.result(60) and eventually(notes) == [1] and database.parcels() == ["a", "b"]
    assert "s3cr3t" not in command.err
