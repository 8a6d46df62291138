"""Settings that reach a command through a file from Windows, and what a command says as it ends."""

import os
import re
import subprocess
import sys

from support import programs


def from_windows(**settings):
    """As `docker run --env-file` gives them."""
    return {name: f'"{value}"\r' for name, value in settings.items()}


def test_a_worker_and_a_server_with_every_setting_from_windows(site):
    model = site.model(["Hello"])
    env = from_windows(PERDURE_URL=site.url, PERDURE_APP="apps.agents:app", PERDURE_NAMESPACE="perdure", **model.env)
    env |= from_windows(PERDURE_LOG_FORMAT="JSON", PERDURE_LOG_LEVEL="info", PERDURE_TOKEN="s3cr3t-of-some-length")
    worker = site.start("worker", "--queues", "default\r", **env).wait_for_log("is ready")
    api = site.api("--host", "127.0.0.1\r", **env)
    for agent in ("chat", "claude"):
        run = api.submit(token="s3cr3t-of-some-length", agent=agent, prompt="Hi")
        assert site.client.run(run["id"]).result(60) == "Hello"
    assert worker.err.startswith("{") and "s3cr3t" not in worker.err + api.command.err
    assert site.cli("status", "--json\r", **env).json()["workers"]


def test_a_misplaced_secret_is_refused_and_not_shown(site):
    url = "redis://:s3cr3t#word@127.0.0.1:1/0"
    for arguments, env, code, named in [
        (["status"], {"PERDURE_URL": url}, 1, "PERDURE_URL"),
        (["queues", "list", url], {}, 2, "127.0.0.1"),
        (["worker", url], {}, 1, "MODULE:app"),
        (["worker", "apps.tasks:app"], {"PERDURE_LOG_LEVEL": url}, 1, "PERDURE_LOG_LEVEL"),
        (["serve", "--port", 0], {"PERDURE_TOKEN": "s3cr3t"}, 1, "PERDURE_TOKEN"),
        (["serve", "--port", 0], {"PERDURE_TOKENS_FILE": "\r"}, 1, "PERDURE_TOKENS_FILE"),
    ]:
        said = site.cli(*arguments, code=code, **env).err
        assert named in said and "s3cr3t" not in said


def test_doctors_last_line_agrees_with_its_status(site):
    def problems(*app, code):
        return int(re.search(r"problems: (\d+)", site.cli("doctor", *app, code=code).out)[1])

    site.client.enqueue("gone")
    assert (problems(code=0), problems("apps.tasks:app", code=1)) == (0, 1)
    site.raw.config_set("maxmemory-policy", "allkeys-lru")
    assert problems(code=1) == 1
    site.raw.config_set("maxmemory-policy", "noeviction")


def test_doctor_does_not_vouch_for_what_it_could_not_check(site):
    site.raw.execute_command("ACL", "SETUSER", "narrow", "on", ">pw", "~*", "&*", "+@all", "-config")
    said = site.cli("doctor", "apps.tasks:app", "--url", site.url.replace("//", "//narrow:pw@")).out
    assert "refuses CONFIG" in said and "would park nothing that could be checked" in said


def test_clients_that_are_never_closed_exit_in_silence(site):
    site.model(["Refunded"])
    site.worker(app="agents")
    (snippet,) = re.findall(
        r"```python\n(from perdure import Client\n.*?)```", (programs.ROOT / "README.md").read_text(), re.S
    )
    snippet = snippet.replace('"support"', '"chat"')
    for more in [
        "",
        "events = run.events(); next(iter(events))",
        "import atexit; atexit.register(run.status)",
        "import asyncio, perdure; kept = perdure.AsyncClient(); asyncio.run(kept.enqueue('note'))",
        "import os; os.fork() and os.wait()",
    ]:
        command = [sys.executable, "-u", "-c", snippet + more]
        done = subprocess.run(command, env=os.environ | {"PERDURE_URL": site.url}, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "Refunded\n", ""), more
