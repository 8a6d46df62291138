"""Redis restarts, loses replies, fills up and is set up badly."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps import tasks
from perdure import Client, IncompatibleStore, StoreError, StoreFull, StoreUnavailable, WaitTimeout
from support import eventually, ledger
from support.proxy import Proxy
from support.server import free_port


def test_redis_restarts_while_250_runs_are_being_recovered(site):
    doomed = site.worker("--concurrency", 250, "--lease", 1)
    runs = [site.client.enqueue("note", {"gate": "go"}) for _ in range(250)]
    eventually(lambda: ledger.count() == 250)
    doomed.kill()
    site.worker("--concurrency", 100)
    eventually(lambda: ledger.count() > 250)
    site.server.kill()
    assert ledger.count() < 500
    ledger.open_gate()
    site.server.start()
    assert [run.result(60) for run in runs] == ["note 2"] * 250
    assert ledger.count() == 500


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["killed", "frozen"])
@pytest.mark.parametrize("tool_ends", ["during", "after"])
def test_a_never_tool_outlasts_an_outage_of_three_leases(site, outage, tool_ends):
    site.worker("--lease", 1)
    site.worker("--lease", 1)
    run = site.client.enqueue("pay", {"gate": "go"})
    eventually(ledger.entries)
    site.server.kill() if outage == "killed" else site.server.process.send_signal(signal.SIGSTOP)
    if tool_ends == "during":
        ledger.open_gate()
    time.sleep(3)
    site.server.start() if outage == "killed" else site.server.process.send_signal(signal.SIGCONT)
    if tool_ends == "after":
        time.sleep(1.5)  # past the period of grace
        ledger.open_gate()
    assert run.result(30) == "receipt"
    assert [entry.type for entry in site.events(run)] == ["input", "intent", "marker", "ended"]
    assert ledger.order() == ["pay", "paid"]


def test_a_timer_that_falls_due_in_an_outage_fires_afterwards(site):
    site.worker()
    run = site.client.enqueue("note", delay=1)
    site.server.kill()
    time.sleep(1.2)
    site.server.start()
    assert run.result(30) == "note 1"


@pytest.mark.one_server("it restarts the server")
def test_clients_wait_out_a_restart(site):
    site.worker()
    run = site.client.enqueue("note", {"gate": "go"})
    eventually(ledger.entries)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run.result, 60)
        site.server.kill()
        submitting = pool.submit(site.client.enqueue, "note")
        with pytest.raises(WaitTimeout, match="does not answer"):
            run.result(0)
        site.server.start()
        ledger.open_gate()
        assert waiting.result() == "note 1"
        assert submitting.result().result(30) == "note 1"


def test_every_reply_may_be_lost_once(site):
    seen = set()

    def lose_first_reply(request):
        header = request[request.rfind(b'{"run"') :] if b'{"run"' in request else request[-200:]
        writes = b'"fingerprint"' in request or b'"fence"' in request or b'"serial":' in request
        if writes and header not in seen:
            seen.add(header)
            return "after"

    with Proxy(site.server, lose_first_reply) as proxy, Client(proxy.url) as client:
        worker = site.worker(PERDURE_URL=proxy.url)
        runs = [client.enqueue("pay", session="s") for _ in range(5)]
        assert [site.client.run(run.id).result(60) for run in runs] == ["receipt"] * 5
        worker.kill()
    assert proxy.cuts >= 11
    assert ledger.count("pay") == 5
    assert [entry.type for entry in site.events(runs[2])] == ["input", "intent", "marker", "ended"]


def test_scripts_come_back_after_a_flush(site):
    site.serve(tasks=[tasks.note])
    assert site.client.enqueue("note").result(30) == "note 1"
    site.raw.script_flush()
    assert site.client.enqueue("note").result(30) == "note 1"


def test_a_full_redis_refuses_submissions_and_still_commits(site):
    site.worker()
    running = site.client.enqueue("pay", {"gate": "go"}, key="first", session="s")
    queued = site.client.enqueue("note", session="s")
    eventually(ledger.entries)
    site.raw.config_set("maxmemory", 1)
    with pytest.raises(StoreFull, match="not stored"):
        site.client.enqueue("note", key="second")
    assert site.client.enqueue("pay", {"gate": "go"}, key="first", session="s") == running
    assert "memory limit" in site.cli("enqueue", "note", code=1).err
    ledger.open_gate()
    assert (running.result(30), queued.result(30)) == ("receipt", "note 1")
    site.raw.config_set("maxmemory", 0)
    assert site.client.enqueue("note", key="second").result(30) == "note 1"


def test_a_worker_refuses_an_evicting_server(site):
    site.raw.config_set("maxmemory-policy", "allkeys-lru")
    assert "Set it to noeviction" in site.cli("worker", "apps.tasks:app", code=1).err
    assert "allkeys-lru" in site.cli("doctor", code=1).out
    assert site.raw.keys() == []
    site.raw.config_set("maxmemory-policy", "noeviction")


@pytest.mark.parametrize(
    ("setting", "value", "warning"), [("appendonly", "no", "no AOF"), ("appendfsync", "no", "sync")]
)
def test_a_worker_warns_about_a_server_that_may_forget(site, setting, value, warning):
    site.raw.config_set(setting, value)
    assert warning in site.worker().err


def test_a_server_that_refuses_config_and_channels_still_serves(site):
    site.raw.execute_command(
        "ACL", "SETUSER", "app", "on", ">hunter2hunter2", "~*", "resetchannels", "+@all", "-config"
    )
    url = site.url.replace("//", "//app:hunter2hunter2@")
    worker = site.worker(PERDURE_URL=url)
    assert Client(url).enqueue("note").result(30) == "note 1"
    assert "hunter2" not in worker.err
    with pytest.raises(StoreError, match="user name or password"):
        Client(url.replace("hunter2h", "wrong")).enqueue("note")


def test_a_newer_format_is_refused_untouched(site):
    run = site.client.enqueue("note")
    assert site.raw.hget(site.key("meta"), "format") == b"1"
    site.raw.hset(site.key("meta"), "format", 2)
    before = {key: site.raw.dump(key) for key in site.raw.scan_iter()}
    for attempt in (lambda: site.client.enqueue("note"), run.status, run.retry, site.admin.status):
        with pytest.raises(IncompatibleStore, match="format 2"):
            attempt()
    assert "Upgrade perdure" in site.cli("worker", "apps.tasks:app", code=1).err
    assert {key: site.raw.dump(key) for key in site.raw.scan_iter()} == before
    site.raw.hset(site.key("meta"), "format", 1)


def test_an_absent_server_is_named_without_its_password():
    with pytest.raises(StoreUnavailable, match="Check that it is running") as raised:
        Client(f"redis://:hunter2@127.0.0.1:{free_port()}").enqueue("note")
    assert "hunter2" not in str(raised.value)
