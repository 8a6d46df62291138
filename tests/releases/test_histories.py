"""A session that a model's answers had broken under the release goes on under today's code."""

import pytest

from perdure.testing import Reply, ScriptedModel
from releases import calls
from releases.versions import TODAY
from support.wires.strict import strict


def test_what_the_release_stored_is_repaired(site, release):
    odd_calls = Reply(" ", [("look", '{"a": '), ("no such.tool", {}), ("look", {})])
    script = iter([odd_calls, Reply(thinking="Hm."), " ", "Yes."])
    model = site.stack.enter_context(ScriptedModel(lambda request: next(script)))
    site.env |= model.env
    call, old = site.caller(release), site.worker(release, "chat:app")
    for prompt in ("one", "two"):
        assert not call(calls.result, call(calls.submit, "chat", prompt, {"session": "s"})).strip()
    with pytest.raises(AssertionError, match="invalid conversation"):
        strict("anthropic")(model.requests[-1].body)
    old.stop()

    site.worker(TODAY, "chat:app")
    assert call(calls.result, call(calls.submit, "chat", "three", {"session": "s"})) == "Yes."
    strict("anthropic")(model.requests[-1].body)
    assert len(model.requests[-1].body["messages"]) == 7
