"""Making, listing and removing schedules: in Python, at the command line and over HTTP."""

import asyncio
from pathlib import Path

import pytest

from perdure import AsyncClient, InvalidInput
from perdure.ops.server import tokens
from state.schedules.ticking import DAILY, SESSION, Ticker
from support.stores import keys_with


def test_a_list_has_all_schedules_and_pages_have_each_once(site):
    async def make():
        async with AsyncClient(site.url) as client:
            await asyncio.gather(*(client.schedule(name, DAILY, "t", principal=name[-1]) for name in names))
            assert (await client.unschedule(names.pop()), await client.unschedule("never made")) == (True, False)
            return [each.name for each in await client.schedules()]

    names, client = [f"user {number:03}" for number in range(131)], site.client
    assert asyncio.run(make()) == names
    pages = [client.schedules(limit=50)]
    while pages[-1].cursor:
        pages.append(client.schedules(limit=50, cursor=pages[-1].cursor))
    assert (list(map(len, pages)), sorted(each.name for page in pages for each in page)) == ([50, 50, 30], names)
    client.schedule("user 007", DAILY, "t", principal="ann", session="s")
    assert [each.name for each in client.schedules(principal="7")] == names[17::10]
    assert client.schedules(session="s") == client.schedules(principal="ann") == client.schedules(name="user 007") != []
    assert client.schedules(session="s", principal="7") == []
    for name in names:
        client.unschedule(name)
    assert keys_with(site.raw, "schedule") == []


def test_bad_input_is_refused_at_once_with_its_fix(memory):
    for given, fix in [
        ({"cron": "every day"}, "minute, hour, day"),
        ({"cron": "0 0 30 2 *"}, "not valid"),
        ({"cron": "0 0 */31 2 1#5"}, "it never fires"),
        ({"cron": None}, "must be text"),
        ({"timezone": "Paris"}, "IANA"),
        ({"timezone": "../etc"}, "IANA"),
        ({"timezone": None}, "IANA"),
        ({"name": ""}, "use 1 to 200"),
        ({"name": 42}, "must be text"),
        ({"target": "a b"}, "letters, digits"),
        ({"input": 7}, "pass a mapping"),
        ({"input": "x" * 2**21}, "pass a reference"),
        ({"missed": "all"}, "'latest' or 'skip'"),
        ({"overlap": True}, "'skip' or 'allow'"),
        ({"principal": 42}, "must be text"),
        ({"queue": "parked"}, "another name"),
        ({"metadata": [1]}, "pass a mapping"),
        ({"metadata": {"tick": 1}}, "each tick sets"),
        ({"key": "k"}, "no option 'key'"),
    ]:
        with pytest.raises(InvalidInput, match=fix):
            memory.client.schedule(**{"name": "s", "cron": DAILY, "target": "t"} | given)
    with pytest.raises(InvalidInput, match="page before"):
        memory.client.schedules(cursor="2")
    assert memory.client.schedules() == []


@pytest.mark.slow
def test_the_commands(site):
    site.cli("schedules", "add", "digest-42", DAILY, "digest", '{"user": 42}', "--timezone", "Europe/Paris")
    assert "for the agent coach" in site.cli("schedules", "add", "morning", DAILY, "coach", "Wake up").out
    assert [(each.kind, each.input) for each in site.client.schedules()] == [
        ("task", {"user": 42}),
        ("agent", "Wake up"),
    ]
    assert "Europe/Paris  task digest" in site.cli("schedules", "list").out
    assert "is not JSON" in site.cli("schedules", "add", "bad", DAILY, "digest", "{user: 42}", code=1).err
    site.cli("schedules", "remove", "morning")
    assert "There is no schedule" in site.cli("schedules", "remove", "morning", code=1).err
    assert [each["name"] for each in site.cli("schedules", "list", "--json").json()] == ["digest-42"]


def test_confined_tokens_see_and_change_only_their_own(site, caplog):
    file, ticker = Path("tokens.toml"), Ticker(site)
    ann, mailer = tokens.add(file, "ann", "produce", "ann", []), tokens.add(file, "mailer", "produce", None, ["mail"])
    reader, api = tokens.add(file, "reader", "read", None, []), site.api("--tokens", file)
    bobs = site.client.schedule("bob/daily", DAILY, "digest", principal="bob")
    site.client.enqueue("digest", session="bob's", principal="bob")

    def put(name, token, status=200, **body):
        return api.ask(
            "PUT", f"/v1/schedules/{name}", {"cron": DAILY, "task": "mail"} | body, token=token, status=status
        )

    for token in (ann, mailer):
        assert api.every("/v1/schedules", token=token) == api.every("/v1/schedules", token=token, principal="bob") == []
        for method in ("GET", "DELETE"):
            api.ask(method, "/v1/schedules/bob/daily", token=token, status=404)
        put("bob/daily", token, 409)
        for wider in ({"queue": "urgent"}, {"tenant": "bob"}, {"session": "bob's"}):
            put("wider", token, 403, **wider)
    put("wider", ann, 403, principal="bob"), put("wider", mailer, 403, task="digest"), put("wider", reader, 403)
    put("bad", ann, 422, cron="soon"), put("bad", ann, 422, agent="too")
    assert site.client.schedules() == [bobs]

    made = put("ann's", ann, task=None, agent="coach", prompt="Wake up")
    assert (made["principal"], made["next_tick"]) == ("ann", "2040-01-01T08:00:00+00:00")
    assert api.every("/v1/schedules", token=ann) == [made] == [api.ask("GET", "/v1/schedules/ann's", token=ann)]
    assert len(api.every("/v1/schedules", token=reader, limit=1)) == 2
    assert api.ask("DELETE", "/v1/schedules/ann's", token=ann) == {"changed": True}

    # The session was free when the schedule was made.
    put("mails", mailer, session=SESSION)
    site.client.enqueue("digest", session=SESSION)
    assert ticker.at("01T08:00:01") == ["01T08:00"] and "'mails' skips its tick" in caplog.text
