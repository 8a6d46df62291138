"""Equal inputs match, however their sets were ordered when they were stored. Results that lose something say so."""

import dataclasses
import functools
import logging
import random
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, PlainSerializer, RootModel, SecretStr, computed_field
from pydantic.alias_generators import to_camel

from perdure import Agent, Conflict, Context, Hooks, tool
from perdure.state.common import codec
from perdure.testing import Reply
from support import eventually

TOKEN = "hunter2-hunter2"
WORDS = [f"word {n:02}" for n in range(20)]


class Tagged(BaseModel, frozen=True):
    tags: frozenset[str]
    path: tuple[str, ...] = ("b", "a")


@dataclasses.dataclass
class Plain:
    some_words: set[str]


class Everywhere(BaseModel, alias_generator=to_camel, validate_by_name=True, extra="allow"):
    in_list: list[set[str]]
    by_number: dict[int, frozenset[str]]
    plain: Plain
    root: RootModel[set[str]]
    anything: Any
    renamed: set[str] = Field(alias="Other")

    @computed_field
    def upper_case(self) -> set[str]:
        return {word.upper() for word in self.renamed}


def test_every_set_in_a_model_is_put_in_order():
    words = set(WORDS)
    value = Everywhere(
        in_list=[words],
        by_number={1: words},
        plain=Plain(words),
        root=words,
        anything=(words,),
        Other=words,
        more=words,
    )
    assert codec.comparable(value) == {
        "inList": [WORDS],
        "byNumber": {"1": WORDS},
        "plain": {"someWords": WORDS},
        "root": WORDS,
        "anything": [WORDS],
        "Other": WORDS,
        "more": WORDS,
        "upperCase": [word.upper() for word in WORDS],
    }


def test_what_was_stable_keeps_its_bytes():
    class Stable(BaseModel):
        numbers: set[int]
        texts: Annotated[set[str], PlainSerializer(sorted)]
        token: SecretStr
        listed: list[str]

    value = Stable(numbers={8, 1, 100}, texts={"a", "a b"}, token=TOKEN, listed=["b", "a"])
    assert codec.to_json(codec.comparable(value)) == value.model_dump_json().encode()
    assert codec.comparable([{2, 10}, SecretStr(TOKEN), {1: "a", "1": "b"}]) == [[10, 2], "**********", {"1": "b"}]
    assert codec.comparable([object()]) == "<list>"


def test_a_steps_argument_is_journaled_without_a_secret_that_its_model_reveals():
    class Login(BaseModel):
        user: str
        token: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]

    plain = codec.comparable(Login(user="ann", token=TOKEN))
    assert plain == {"user": "ann", "token": "**********"}
    assert codec.matches({"user": "ann", "token": TOKEN}, plain)
    assert not codec.matches({"user": "bob", "token": TOKEN}, plain)


def test_sets_of_sets_match_in_any_order_and_lists_in_one():
    class Groups(BaseModel):
        groups: set[Tagged]

    chance = random.Random(3)
    members = [chance.sample(WORDS, 5) for _ in range(30)]
    today = ["step", {"args": [codec.comparable(Groups(groups=[Tagged(tags=tags) for tags in members]))]}]

    def stored(members, path=("b", "a")):
        groups = [{"path": list(path), "tags": chance.sample(tags, len(tags))} for tags in members]
        return ["step", {"args": [{"groups": chance.sample(groups, len(groups))}]}]

    assert all(codec.matches(stored(members), today) for _ in range(10))
    assert not codec.matches(stored(members, path="ab"), today)
    assert not codec.matches(stored(members[1:]), today)
    assert not codec.matches(stored([*members, members[0]]), today)
    assert not codec.matches(stored([members[0][1:], *members[1:]]), today)


@pytest.mark.parametrize(
    ("stored", "value", "same"),
    [
        ({"b": 1.0, "a": [2]}, {"a": [2.0], "b": 1}, True),
        ([float("nan")], [float("nan")], True),
        ([1], [True], False),
        ([1], ["1"], False),
        ([2**53 + 1], [float(2**53)], False),
        ([1, 2], [2, 1], False),
        ({"0": 1}, {1}, False),
        (None, {"a": {1}}, False),
    ],
)
def test_what_matches(stored, value, same):
    assert codec.matches(stored, codec.plain_input(value, "")) is same


def test_a_key_finds_an_input_that_was_stored_in_another_order(both):
    enqueue, backwards = both.client.enqueue, {"tags": WORDS[::-1], "path": ["b", "a"]}
    first = enqueue("t", {"v": backwards, "n": 1}, key="k", session="s")
    assert enqueue("t", {"v": Tagged(tags=WORDS), "n": 1.0}, key="k", session="s").id == first.id
    for task, value, session in (
        ("t", Tagged(tags=WORDS[1:]), "s"),
        ("t", backwards | {"tags": WORDS}, "s"),
        ("t", Tagged(tags=WORDS), "other"),
        ("other", Tagged(tags=WORDS), "s"),
    ):
        with pytest.raises(Conflict):
            enqueue(task, {"v": value, "n": 1}, key="k", session=session)
    large = [word * 1000 for word in WORDS]
    both.client.submit_many("t", [{"v": backwards | {"tags": large[::-1]}}], batch="b")
    both.client.submit_many("t", [{"v": Tagged(tags=large)}], batch="b")
    assert len(both.client.pending()) == 2


def test_a_result_that_json_cannot_hold_is_named_once_and_not_shown(memory, caplog):
    class Connection:
        def __repr__(self):
            return "Connection(to='the vault')"

    @tool(replay="safe")
    async def flow(ctx: Context):
        return [await ctx.step(f"open {n}", Connection) for n in range(3)]

    memory.serve(tasks=[flow])
    with caplog.at_level(logging.WARNING, "perdure"):
        assert memory.client.enqueue("flow").result(30) == ["Connection(to='the vault')"] * 3
    (warning,) = caplog.messages
    assert "Connection, which JSON cannot hold" in warning and "Return JSON data" in warning
    assert "result of flow" in warning and "vault" not in warning


def test_a_stand_in_is_announced(caplog):
    loop = []
    loop.append(loop)
    assert codec.plain_result([b"a", loop], "looping")[0] == ["YQ==", ["<circular reference>"]]
    assert "holds bytes" in caplog.text and "holds a reference to itself" in caplog.text


def test_a_result_reveals_no_secret(caplog):
    class Key(SecretStr):
        pass

    class Login(BaseModel, arbitrary_types_allowed=True):
        token: Key
        client: object = None

    results = [Login(token=TOKEN), Login(token=TOKEN, client=object()), functools.partial(print, token=TOKEN)]
    assert TOKEN not in str(codec.plain_result(results, "login"))
    assert "a secret (Key), so asterisks are stored" in caplog.text and TOKEN not in caplog.text


def test_an_approval_covers_no_other_members_of_a_set(site):
    def publish(post: Tagged): ...

    words = [WORDS]
    hooks = Hooks(before_tool=lambda ctx, name, arguments: {"post": {"tags": words[-1]}})
    site.model([Reply(calls=[("publish", {"post": {"tags": []}})]), "done"])
    site.serve(agents=[Agent("a", "openai-chat:scripted", tools=[tool(publish, approval=True)], hooks=hooks)])
    site.client.submit("a", "go")
    (first,) = eventually(site.client.approvals)
    words.append(WORDS[1:])
    site.client.approve(first.id)
    (second,) = eventually(site.client.approvals)
    assert second.arguments["post"]["tags"] == WORDS[1:]
