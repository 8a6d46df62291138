"""A session belongs to its first principal."""

import pytest

from perdure import Conflict, ForeignSession


def test_another_principal_is_refused_and_nothing_is_stored(both):
    client = both.client
    client.submit("a", "before anyone", session="s")
    first = client.submit("a", "mine", session="s", principal="ann")
    for busy in ("follow_up", "steer", "reject"):
        with pytest.raises(ForeignSession, match="first principal"):
            client.submit("a", "intruding", session="s", principal="bob", busy=busy, key="k")
    unnamed = client.submit("a", "from the app", session="s", key="k")
    assert [message.content for message in client.session("s").messages()] == ["before anyone", "mine", "from the app"]
    assert {run.id for run in client.runs(principal="ann").runs} == {first.id, unnamed.id}


def test_a_fork_and_a_runs_own_session_have_the_same_principal(both):
    run = both.client.submit("a", "mine", principal="ann")
    for session in (run.id, both.client.session(run.id).fork().id):
        with pytest.raises(ForeignSession):
            both.client.submit("a", "intruding", session=session, principal="bob")
        both.client.submit("a", "more", session=session, principal="ann")


def test_a_key_does_not_give_one_principals_run_to_another(both):
    both.client.enqueue("t", key="k", principal="ann")
    with pytest.raises(Conflict, match="principal"):
        both.client.enqueue("t", key="k", principal="bob")
