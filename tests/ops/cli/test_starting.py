"""A first start: the embedded server, the demo, and installs outside the checkout."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from perdure import Client
from perdure.state.redis.embedded import EmbeddedServer
from support import eventually
from support.processes import Command
from support.site import TESTS

ROOT = Path(TESTS).parent


@pytest.fixture
def start(tmp_path):
    commands, folders = [], {tmp_path}

    def start(*arguments, folder=tmp_path, **env):
        folders.add(folder)
        commands.append(Command(arguments, os.environ | env, folder))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()
    for folder in folders:
        EmbeddedServer(folder / ".perdure").stop()


@pytest.mark.parametrize("name", ["short", "a long name, with spaces % " * 5])
def test_commands_that_start_at_once_share_one_embedded_server(start, tmp_path, monkeypatch, name):
    (folder := tmp_path / name).mkdir()
    commands = [start("enqueue", "note", "--key", "k", folder=folder) for _ in range(6)]
    assert [command.wait().code for command in commands] == [0] * 6
    assert len({command.out for command in commands}) == 1
    assert sum("Started the embedded Redis" in command.err for command in commands) == 1

    server = EmbeddedServer(folder / ".perdure")
    with redis.Redis(unix_socket_path=str(server.socket), decode_responses=True) as raw:
        settings = raw.config_get("appendonly", "appendfsync", "maxmemory-policy", "port")
    assert settings == {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction", "port": "0"}
    assert server.socket.stat().st_mode & 0o077 == 0
    monkeypatch.chdir(folder)
    assert [run.id for run in Client().pending()] == [commands[0].out.strip()]

    assert "Stopped" in start("embedded", "stop", folder=folder).wait().out
    assert commands[0].out.strip() in start("pending", folder=folder).wait().out


def test_a_worker_brings_a_killed_embedded_server_back(start, tmp_path):
    start("worker", "apps.tasks:app").wait_for_log("is ready")
    assert "Stop the worker first" in start("embedded", "stop").wait().err
    client = Client()
    run = client.enqueue("note", delay=1)
    os.kill(int((tmp_path / ".perdure/redis.pid").read_text()), signal.SIGKILL)
    assert eventually(lambda: run.status() == "done")


def test_with_no_server_program_it_says_what_to_install(start):
    command = start("status", PATH="").wait()
    assert command.code == 1 and "apt install redis-server" in command.err


@pytest.mark.slow
@pytest.mark.parametrize(("path", "redis_line"), [(None, "appendfsync always"), ("", "fakeredis over TCP")])
def test_the_demo(start, tmp_path, path, redis_line):
    demo = start("demo", PATH=os.environ["PATH"] if path is None else path).wait()
    assert demo.code == 0, demo.err
    for line in (redis_line, "a scripted one", "kill -9", "its worker went silent", "duplicates: 1", "Label printed"):
        assert line in demo.out
    assert not (tmp_path / ".perdure").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(site, tmp_path, source):
    copy, target = tmp_path / "copy", tmp_path / "installed"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))

    def run(*command, **env):
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run(*git, *command)
        requirement = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, requirement)
    shutil.rmtree(copy)

    assert {path.name.partition("-")[0] for path in target.iterdir()} == {"bin", "perdure"}
    installed = {path.relative_to(target / "perdure") for path in (target / "perdure").rglob("*.*")}
    for folder in ("state", "producers", "consumers", "ops"):
        sources = {path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.*") if path.suffix != ".pyc"}
        assert {path for path in sources if "monitoring" not in path.parts} <= installed
    site.worker()
    env = {"PYTHONPATH": str(target), "PERDURE_URL": site.url}
    assert run(sys.executable, "-c", "import perdure; print(perdure.__file__)", **env).startswith(str(target))
    assert run(target / "bin/perdure", "enqueue", "note", "--wait", **env) == "note 1\n"


@pytest.mark.slow
def test_the_demo_takes_another_model(start, memory):
    model = memory.model(["There is nothing to refund."])
    demo = start("demo", "--model", "openai-chat:mine").wait()
    assert demo.code == 0, demo.err
    assert "nothing to refund" in demo.out and model.requests[0].body["model"] == "mine"
