"""One embedded server for one data folder, whatever becomes of the folder's name and of the socket."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from perdure import Admin, Client, StoreError
from perdure.ops.testing import clock
from perdure.state.redis.embedded import EmbeddedServer, find_program
from support import eventually, ledger
from support.processes import Command

LONG = "a name that is too long for the path of a socket " * 3


def servers_under(folder):
    found = psutil.process_iter(["name", "cwd"])
    return [
        each
        for each in found
        if "-server" in each.info["name"] and Path(each.info["cwd"] or "/").is_relative_to(folder)
    ]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(folder, *arguments):
        started.append(Command(arguments, dict(os.environ), folder, output=tmp_path))
        return started[-1]

    yield start
    for command in started:
        command.kill()
    for server in servers_under(tmp_path):
        server.kill()


def serving():
    """Redis listens before it writes its pid file, and answers only after."""
    (server := EmbeddedServer()).start()
    assert server.pid == int((server.folder / "redis.pid").read_text())
    return server


def worker(start, folder):
    return start(folder, "worker", "apps.tasks:app").wait_for_log("is ready")


def url(folder):
    return f"embedded://{folder}/.perdure"


def rename(folder, name):
    return folder.rename(folder.with_name(name))


def lose(folder, *names):
    for name in names:
        (folder / ".perdure" / name).unlink()
    return folder


@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param("shop", lambda folder: rename(folder, "store"), id="renamed"),
        pytest.param("shop", lambda folder: rename(folder, LONG), id="renamed to a long name"),
        pytest.param(LONG, lambda folder: rename(folder, "shop"), id="renamed from a long name"),
        pytest.param("shop", lambda folder: lose(folder, "redis.sock"), id="no socket"),
        pytest.param(LONG, lambda folder: lose(folder, "redis.sock", "redis.pid", "start.lock"), id="only the data"),
    ],
)
def test_a_delayed_task_runs_once(start, tmp_path, name, change):
    (folder := tmp_path / name).mkdir()
    first = worker(start, folder)
    with Client(url(folder)) as client:
        id = client.enqueue("pay", delay=3600).id
    folder = change(folder)
    second = worker(start, folder)
    assert len(servers_under(tmp_path)) == 1
    with Client(url(folder)) as client, Admin(url(folder)) as admin:
        clock.jump(client, 3600)
        assert client.run(id).result(40) == "receipt"
        # The first worker is still of use, also after the server has died under the folder's new name.
        second.signal(signal.SIGTERM)
        second.wait()
        servers_under(tmp_path)[0].kill()
        assert client.enqueue("note").result(40) == "note 1"
        assert admin.doctor().problems == []
    assert (ledger.count("pay"), len(servers_under(tmp_path)), "Traceback" in first.err) == (1, 1, False)


def test_a_new_project_under_the_old_name_gets_a_server_of_its_own(start, tmp_path):
    with Client(url(tmp_path / LONG)) as client:
        id = client.enqueue("pay").id
    moved = rename(tmp_path / LONG, "old")
    with Client(url(tmp_path / LONG)) as new, Client(url(moved)) as old:
        assert ([run.id for run in new.pending()], [run.id for run in old.pending()]) == ([], [id])


@pytest.mark.parametrize("name", ["shop", LONG], ids=["short", "long"])
def test_a_server_of_the_first_release_is_joined_and_never_doubled(start, tmp_path, name):
    """It holds no lock, and for a long path its socket is outside the folder."""
    server = EmbeddedServer(tmp_path / name / ".perdure")
    for folder in (server.folder, server.socket.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    settings = ["--port", "0", "--unixsocket", server.socket, "--dir", server.folder, "--appendonly", "yes"]
    subprocess.run(
        [find_program(), *settings, "--daemonize", "yes", "--pidfile", server.folder / "redis.pid"], check=True
    )
    eventually(server.is_running)
    assert not server.start()
    with Client(url(tmp_path / name)) as client:
        id = client.enqueue("pay").id
    with Client(url(rename(tmp_path / name, "store"))) as client:
        assert ([run.id for run in client.pending()], len(servers_under(tmp_path))) == ([id], 1)


def test_the_lock_alone_keeps_a_second_server_out(start, tmp_path, monkeypatch):
    """As on a system with no /proc, or from another container."""
    monkeypatch.setattr("perdure.state.redis.folder_users.servers_in", lambda folder: [])
    monkeypatch.setattr("perdure.state.redis.embedded._LOCK_SECONDS", 0.1)
    serving()
    lose(tmp_path, "redis.sock", "redis.pid", "start.lock")
    with pytest.raises(StoreError, match="A second would run its tasks twice"):
        EmbeddedServer().start()
    assert len(servers_under(tmp_path)) == 1


def test_stop_ends_a_server_that_has_lost_its_socket(start, tmp_path):
    serving()
    assert "Stopped" in start(lose(tmp_path, "redis.sock"), "embedded", "stop").wait().out
    assert servers_under(tmp_path) == []


def test_a_copy_is_refused_while_its_original_is_served(start, tmp_path):
    original = serving()
    shutil.copytree(".perdure", "copy", ignore=shutil.ignore_patterns("redis.sock"))
    with pytest.raises(StoreError, match=rf"is a copy of .*\.perdure.* process {original.pid}"):
        EmbeddedServer("copy").start()
    os.utime("copy/redis.pid", (0, 0))  # as if left by a crash, with an id that has been used again
    assert EmbeddedServer("copy").start()


def test_a_worker_does_not_replace_a_removed_folder_with_an_empty_one(start, tmp_path):
    running = worker(start, tmp_path)
    shutil.rmtree(".perdure")
    servers_under(tmp_path)[0].kill()
    eventually(lambda: "was moved or removed" in running.err)
    assert not Path(".perdure").exists()
