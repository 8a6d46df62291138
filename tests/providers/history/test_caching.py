"""Prompt caching is asked for, and each request begins as the one before it did."""

import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise

import pytest
from histories import png

from perdure import Agent, Compaction, File, InvalidInput
from support.wires import WIRES, Answer, WireServer
from support.wires.prefixes import assert_extends
from support.wires.strict import signature, strict

MARKS = {"anthropic": b'"cache_control"', "bedrock": b'"cachePoint"'}


def look() -> str:
    return "Seen."


@contextmanager
def worker(site, hash_seed, **env):
    """A new interpreter, since a forked one would keep the hash seed."""
    command = [sys.executable, "-c", "import signal, perdure.ops.cli as cli; signal.alarm(600); cli.main()"]
    env = os.environ | env | {"PERDURE_URL": site.url, "PYTHONHASHSEED": str(hash_seed)}
    with subprocess.Popen([*command, "worker", "apps.cached:app", "--processes", "2"], env=env) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.mark.timeout(500)  # two interpreters load every provider's library
def test_each_request_extends_the_last_across_workers_restarts_hash_seeds_and_forks(site):
    def script(wire):
        calls = [("tags", {"size": "large", "of": ["b", "a"]}), ("no such tool", {"z": 1.0, "a": 10**15}), ("tags", {})]
        thought = Answer("Looking. ", calls, "Hm.", signature(wire))
        return [thought, Answer(calls=[("wait", {})]), thought, "Done.", thought, "Done."]

    servers = [site.stack.enter_context(WireServer(wire, script(wire), strict(wire))) for wire in WIRES]
    urls, client = " ".join(server.url for server in servers), site.client
    prompt = ["Look:", File(png(2), "image/png"), File(b"a,b", "text/csv")]
    runs = [client.submit(wire, prompt, session=wire) for wire in WIRES]
    with worker(site, 1, WIRE_URLS=urls):
        for run in runs:
            next(event for event in run.events(timeout=200) if event.step == "2.1")
            site.reaches(run, "waiting")
    with worker(site, 2, WIRE_URLS=urls):
        for run in runs:
            run.signal("go", {"b": 1, "a": 2})
        assert {run.result(200) for run in runs} == {"Done."}
        forked = [client.submit(wire, "And now?", session=client.session(wire).fork().id) for wire in WIRES]
        assert {run.result(200) for run in forked} == {"Done."}

    for server in servers:
        assert (len(server.requests), server.problems) == (6, [])
        for earlier, later in pairwise(server.requests):
            assert_extends(later, earlier)


def requests_of(site, wire, **options):
    server = site.stack.enter_context(WireServer(wire, [Answer(calls=[("look", {})]), "Done."], strict(wire)))
    site.serve(agents=[Agent("a", server.model(), instructions="Be brief.", tools=[look], **options)])
    assert site.client.submit("a", "go").result(30) == "Done."
    return server.requests


def test_anthropic_is_asked_to_cache_the_tools_the_instructions_and_the_conversation(site):
    for request in requests_of(site, "anthropic"):
        body = request.body
        marked = [body["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]]
        assert [each["cache_control"]["type"] for each in marked] == ["ephemeral"] * 3


def test_and_so_is_bedrock(site):
    for request in requests_of(site, "bedrock"):
        body = request.body
        marks = [body["toolConfig"]["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]]
        assert marks == [{"cachePoint": {"type": "default"}}] * 3


@pytest.mark.parametrize("wire", MARKS)
@pytest.mark.parametrize("options", [{"cache": False}, {"model_settings": {"cache": False}}], ids=["option", "setting"])
def test_it_can_be_turned_off(site, wire, options):
    assert [MARKS[wire] in request.raw for request in requests_of(site, wire, **options)] == [False, False]


def test_an_agents_own_cache_settings_are_left_alone(site):
    request, _ = requests_of(site, "anthropic", model_settings={"anthropic_cache": "1h"})
    assert (request.body["cache_control"]["ttl"], request.raw.count(MARKS["anthropic"])) == ("1h", 1)


def test_a_summary_is_not_cached_and_the_requests_after_it_extend_each_other(site):
    server = site.stack.enter_context(WireServer("anthropic", ["Long. " * 500, "A summary.", "Short."]))
    site.serve(agents=[Agent("a", server.model(), compaction=Compaction(at_tokens=500))])
    for prompt in ("one", "two", "three"):
        site.client.submit("a", prompt, session="s").result(30)
    assert [MARKS["anthropic"] in request.raw for request in server.requests] == [True, False, True, True]
    assert_extends(server.requests[3], server.requests[2])


def test_a_retention_is_not_taken_for_true():
    with pytest.raises(InvalidInput, match=r"cache= of a is '1h'.*model_settings"):
        Agent("a", "anthropic:claude-sonnet-5-5", cache="1h")
