"""Files in results, and cached tokens, in a namespace that a release and today's code share."""

from perdure import Client
from releases import calls
from releases.versions import TODAY
from support.pictures import LARGE, SMALL, as_json

LABELS = "The charts:\n[File 1: small.png, image/png, 140 bytes]\n[File 2: large.png, image/png, 40,278 bytes]"


def tool_results(session):
    messages = Client().session(session).messages()
    return [[each.content, [file.name for file in each.files]] for each in messages if each.role == "tool"]


def fork(session):
    return Client().session(session).fork().id


def tokens(run):
    """Of a run, and of its events together."""
    handle = Client().run(run)
    replies = [event.usage for event in handle.events() if event.type == "model_replied"]
    return [handle.usage().total_tokens, sum(each.total_tokens for each in replies)]


def cached_tokens(session):
    return Client().session(session).usage().cache_read_tokens


def test_a_release_sees_the_labels_of_todays_files_and_leaves_the_files_and_the_counts_whole(site, release):
    site.worker(release, "gallery:app", "--queues", "default")
    site.worker(TODAY, "gallery:app", "--queues", "tools")
    old, new = site.caller(release), site.caller(TODAY)
    thrifty = new(calls.submit, "thrifty", "Go.", {"session": "s", "queue": "tools"})
    assert (old(calls.result, thrifty), old(tokens, thrifty)) == ("Cached.", [110, 110])

    assert old(calls.result, old(calls.submit, "painter", "Draw.", {"session": "s"})) == LABELS
    for session in ("s", new(fork, "s")):
        assert old(tool_results, session) == [[LABELS, []]]
        assert new(tool_results, session) == [["The charts:", ["small.png", "large.png"]]]
    assert new(cached_tokens, "s") == 90
    task = new(calls.enqueue, "chart", {}, {"queue": "tools"})
    assert old(calls.result, task) == ["The charts:", as_json(SMALL), as_json(LARGE)]
    assert site.problems(release, TODAY) == []


def test_files_that_a_release_has_stored_are_read_as_it_read_them(site, release):
    site.worker(release, "gallery:app", "--queues", "tools")
    site.worker(TODAY, "gallery:app", "--queues", "default")
    old, new = site.caller(release), site.caller(TODAY)
    task = new(calls.enqueue, "chart", {}, {"queue": "tools"})
    assert new(calls.result, task) == old(calls.result, task) == ["The charts:", as_json(SMALL), as_json(LARGE)]
    answer = new(calls.result, new(calls.submit, "painter", "Draw.", {"session": "s"}))
    assert new(tool_results, "s") == old(tool_results, "s") == [[answer, []]]
    assert site.problems(release, TODAY) == []
