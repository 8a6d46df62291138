"""A value arrives as it was sent, or is refused with the name of its field."""

import dataclasses
import datetime
import decimal
import enum
import math
import random
import re
import uuid
from collections import deque
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from perdure import App, Context, Document, InvalidInput, RunFailed, Schedule, tool
from perdure.consumers.definitions.signature import BadArguments, Signature
from perdure.state.common import codec
from perdure.state.model import documents
from support import eventually

TOKEN = "hunter2-hunter2"
T = TypeVar("T")


def holder(hint, value, field=..., **config):
    return create_model("Holder", __config__=ConfigDict(**config), x=(hint, field))(x=value)


def arrival(value, hint=None):
    """What a task with a parameter of the value's own type is given."""

    def task(value): ...

    task.__annotations__["value"] = hint or type(value)
    stored = codec.decode(codec.to_json(codec.plain_input({"value": value}, "The input")))
    return Signature(task, "task").validate(stored)["value"]


class Card(BaseModel):
    token: SecretStr


class Order(BaseModel):
    card: Card


class Animal(BaseModel):
    name: str = "a"


class Dog(Animal):
    tricks: int = 1


class Cat(BaseModel):
    name: str = "a"


class Closed(BaseModel, extra="forbid"):
    n: int = 1

    @computed_field
    def twice(self) -> int:
        return self.n * 2


class Open(Closed, extra="ignore"):
    pass


@dataclasses.dataclass
class Derived:
    n: int
    twice: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.twice = self.n * 2


@dataclasses.dataclass
class Seeded:
    seed: dataclasses.InitVar[int]


@dataclasses.dataclass
class Box:
    x: Any


@pydantic.dataclasses.dataclass
class Aliased:
    x: int = Field(0, alias="X")


class Colour(enum.Enum):
    RED = "red"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Camel(BaseModel, alias_generator=to_camel):
    first_name: str


class Cached(BaseModel):
    n: int = 1
    _client: object = PrivateAttr(default_factory=object)


class Packed(BaseModel):
    a: int

    @model_serializer
    def pack(self):
        return str(self.a)

    @model_validator(mode="before")
    @classmethod
    def unpack(cls, given):
        return {"a": int(given)} if isinstance(given, str) else given


class Sloppy(BaseModel):
    name: str = None
    tags: list[str] = ()


class Cart(BaseModel):
    prices: list[int] = []
    total: int = 0

    @model_validator(mode="after")
    def add_up(self):
        self.total = sum(self.prices)
        return self


def changed(value, **fields):
    for name, field in fields.items():
        setattr(value, name, field)
    return value


REFUSED = {
    "a secret": (SecretStr(TOKEN), "value"),
    "secret bytes": ([SecretBytes(TOKEN.encode())], "value[0]"),
    "any secret": ({"pin": Secret[int](1234)}, "value.pin"),
    "a secret in a deque": (deque([SecretStr(TOKEN)]), "value[0]"),
    "a secret as a key": ({SecretStr(TOKEN): 1}, "value"),
    "a secret in a model": (Order(card=Card(token=TOKEN)), "value.card.token"),
    "a secret in a dataclass": (Box([Card(token=TOKEN)]), "value.x[0].token"),
    "a secret with no type": (holder(dict[str, Any], {"k": SecretStr(TOKEN)}), "value.x.k"),
    "a secret in a set": (holder(set[SecretStr], {TOKEN}), "value.x[0]"),
    "a secret in a root": (RootModel[list[SecretStr]]([TOKEN]), "value[0]"),
    "a secret of a length": (holder(SecretStr, TOKEN, Field(min_length=12)), "value.x"),
    "excluded": (holder(int, 1, Field(0, exclude=True)), "value.x"),
    "excluded and required": (holder(int, 1, Field(exclude=True)), "value.x"),
    "an excluded model": (holder(Cat | None, Cat(), Field(None, exclude=True)), "value.x"),
    "a lossy serializer": (holder(Annotated[float, PlainSerializer(round)], 1.25), "value.x"),
    "an unreadable format": (
        holder(Annotated[datetime.date, PlainSerializer(lambda day: f"{day:%d/%m}")], "2030-01-02"),
        "value.x",
    ),
    "an alias one way": (holder(int, 1, Field(0, serialization_alias="X")), "value.x"),
    "a required alias one way": (holder(int, 1, Field(serialization_alias="X")), "value.x"),
    "an alias in a dataclass": (Aliased(X=1), "value.x"),
    "computed and forbidden": (Closed(), "value.twice"),
    "a validator that compounds": (holder(Annotated[int, AfterValidator(lambda n: n * 100)], 5), "value.x"),
    "nan with no type": (holder(Any, math.nan), "value.x"),
    "infinity with no type": (holder(dict[str, Any], {"k": [math.inf]}), "value.x.k[0]"),
    "colliding keys": ({1: "a", "1": "b"}, "value.1"),
    "colliding keys in a model": (holder(dict[int | str, str], {1: "a", "1": "b"}), "value.x.1"),
    "a tuple as a key": ({(1, 2): "a"}, "value"),
    "bytes": ({"k": b"a"}, "value.k"),
    "binary in a model": (holder(bytes, b"\xff"), "value.x"),
    "bytes with no type": (holder(Any, b"a"), "value.x"),
    "base64 one way": (holder(bytes, b"a", ser_json_bytes="base64"), "value.x"),
    "init=False": (changed(Derived(1), twice=7), "value.twice"),
    "an InitVar": (Seeded(1), "value.seed"),
    "a subclass": (holder(Animal, Dog()), "value.x"),
    "the wrong member of a union": (holder(Animal | Cat, Cat()), "value.x"),
    "an object": (Box(object()), "value.x"),
}

INTACT = {
    "scalars": holder(tuple[int, float, str, bool, None], (2**80, 0.1, "\x00é", True, None)),
    "a surrogate": holder(Any, "\udc80"),
    "infinity": holder(float, math.inf),
    "text as bytes": holder(bytes, b"abc"),
    "base64 both ways": holder(bytes, b"\xff", ser_json_bytes="base64", val_json_bytes="base64"),
    "a time in a zone": holder(datetime.datetime, datetime.datetime(2030, 1, 2, tzinfo=ZoneInfo("Europe/Paris"))),
    "strict": holder(datetime.date, datetime.date(2030, 1, 2), strict=True),
    "library types": holder(tuple[HttpUrl, Path, re.Pattern, Colour], ("http://a.test", "/a", "a+", "red")),
    "numbers as keys": holder(dict[int, Cat], {1: Cat()}),
    "dates as keys": holder(dict[datetime.date, set[str]], {"2030-01-02": {"a", "b"}}),
    "excluded at its default": holder(int, 0, Field(0, exclude=True)),
    "an empty secret": holder(SecretStr, ""),
    "a secret that its model reveals": holder(Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)], TOKEN),
    "aliases both ways": Camel(firstName="a"),
    "computed": Open(),
    "generic": Page[Cat](items=[Cat()]),
    "a root": RootModel[set[str]]({"a", "b"}),
    "extras": create_model("Extras", __config__=ConfigDict(extra="allow"))(more=[1]),
    "its own format": Packed(a=1),
    "a tagged union": holder(Cat | create_model("Fox", kind=(Literal["fox"], ...)), {"kind": "fox"}),
    "init=False that follows": Derived(2),
    "init=False in a list": holder(list[Derived | str], [Derived(2)], extra="forbid"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_not_arrive_is_refused_by_name(case):
    value, place = REFUSED[case]
    with pytest.raises(InvalidInput) as refusal:
        codec.plain_input({"value": value}, "The input")
    assert f"at `{place}`" in str(refusal.value)
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize("case", INTACT)
def test_what_survives_arrives(case):
    assert arrival(INTACT[case]) == INTACT[case]


def test_a_place_with_no_type_gets_the_json_form():
    sent = holder(dict[str, Any], {"on": datetime.date(2030, 1, 2), "pair": (1, 2), "cat": Cat(), "by": {1: {"a"}}})
    assert arrival(sent).x == {"on": "2030-01-02", "pair": [1, 2], "cat": {"name": "a"}, "by": {"1": ["a"]}}


def test_what_pydantic_never_checked_is_still_sent():
    assert math.isnan(arrival(holder(float, math.nan)).x)
    assert arrival(Cached()).n == 1
    assert arrival(Sloppy(), dict) == {"name": None, "tags": []}
    assert arrival(changed(Cart(), prices=[1, 2])).total == 3
    assert arrival(dataclasses.make_dataclass("Loose", [("id", str)])(7), dict) == {"id": 7}
    assert arrival(dataclasses.make_dataclass("Local", [("id", "Missing")])(7), dict) == {"id": 7}


def test_a_field_with_init_false_cannot_be_set_by_a_caller():
    for given in ({"n": 1, "twice": 3}, {"n": 1, "thrice": 2}):
        with pytest.raises(BadArguments, match="Unexpected keyword"):
            arrival(given, Derived)


def test_nested_records_are_each_checked_once():
    checked = []

    @dataclasses.dataclass
    class Counting(Box):
        def __post_init__(self):
            checked.append(self)

    value = None
    for _ in range(12):
        value = Counting(value)
    checked.clear()
    codec.plain_input(value, "")
    assert len(checked) == 12


def test_a_document_may_have_validators_that_change_it_and_excluded_fields():
    class Counted(BaseModel):
        reads: Annotated[int, AfterValidator(lambda n: n + 1)] = 0
        scratch: str = Field("", exclude=True)

    assert documents.to_plain(Document("d", Counted), Counted(scratch="a")) == {"reads": 0}


def leaf(chance):
    """A type, a value of it, and whether that is lost on the way."""
    return chance.choice(
        [
            (int, chance.getrandbits(70), False),
            (float, chance.random(), False),
            (str, chr(chance.randrange(0xD000)) * 2, False),
            (decimal.Decimal, decimal.Decimal(chance.randrange(1000)) / 100, False),
            (uuid.UUID, uuid.UUID(int=chance.getrandbits(128)), False),
            (datetime.timedelta, datetime.timedelta(microseconds=chance.getrandbits(40)), False),
            (Colour, Colour.RED, False),
            (frozenset[str], frozenset(chance.sample("abcdefgh", 4)), False),
        ]
        * 2
        + [(SecretStr, SecretStr(TOKEN), True), (bytes, b"\xfe", True)]
    )


def tree(chance, depth):
    if not depth:
        return leaf(chance)
    (hint, value, lost), (other_hint, other, other_lost) = tree(chance, depth - 1), leaf(chance)
    kind = chance.choice(["list", "dict", "optional", "tuple", "dataclass", "model", "camel", "excluded"])
    if kind in ("list", "dict", "optional"):
        shapes = {"list": (list[hint], [value] * 2), "dict": (dict[int, hint], {1: value})}
        return *shapes.get(kind, (hint | None, value)), lost
    if kind == "tuple":
        return tuple[hint, other_hint], (value, other), lost or other_lost
    if kind == "dataclass":
        made = dataclasses.make_dataclass("Made", [("a_b", hint), ("c", other_hint)])
    else:
        config = ConfigDict(alias_generator=to_camel, validate_by_name=True) if kind == "camel" else None
        field = Field(None, exclude=kind == "excluded")
        made = create_model("Made", __config__=config, a_b=(hint, ...), c=(other_hint, field))
    return made, made(a_b=value, c=other), lost or other_lost or kind == "excluded"


def test_any_value_arrives_equal_unless_a_part_is_lost():
    chance, outcomes = random.Random(6), []
    for _ in range(150):
        hint, value, lost = tree(chance, chance.randrange(4))
        outcomes.append(lost)
        if lost:
            with pytest.raises(InvalidInput, match="at `value"):
                arrival(value, hint)
        else:
            assert arrival(value, hint) == value
        assert TOKEN not in str([codec.comparable(value), codec.plain_result(value)])
    assert 30 < sum(outcomes) < 120


@pytest.mark.parametrize(("sent", "status"), [({"card": {"token": "abc"}}, "done"), ({"card": None}, "parked")])
def test_a_deploy_that_makes_a_sent_input_a_secret_fails_no_workflow(memory, sent, status):
    def child(order): ...

    orders = [sent]

    @tool(replay="safe")
    async def parent(ctx: Context):
        await ctx.call("one", child, {"order": orders[-1]})
        await ctx.wait_for("go")

    memory.serve(tasks=[parent, child])
    run = memory.client.enqueue("parent")
    eventually(lambda: "'go'" in (run.info().waits_for or ""))
    orders.append(Order(card=Card(token=TOKEN)))
    run.signal("go")
    memory.reaches(run, status)
    assert TOKEN not in repr([memory.events(run), run.info()])


def test_every_way_in_refuses_a_secret(memory):
    order = {"order": Order(card=Card(token=TOKEN))}
    refusal = r"a secret \(SecretStr\), at `order\.card\.token`"

    def child(order: Order): ...

    @tool(replay="safe")
    async def parent(ctx: Context, many: bool):
        await (ctx.map("all", child, [order]) if many else ctx.call("one", child, order))

    @tool(replay="safe", docs=["d"])
    def write(ctx: Context):
        ctx.doc("d").update(order)

    client, session = memory.client, memory.client.session("s")
    for way in (
        lambda: client.enqueue("child", order),
        lambda: client.submit_many("child", [{}, order], batch="b"),
        lambda: client.submit("agent", "hello", metadata=order),
        lambda: session.signal("go", order),
        lambda: session.update_doc("d", order, revision=0),
        lambda: memory.admin.resolve(f"run_{'0' * 20}:1:1", "done", result=order),
        lambda: App(tasks=[child], schedules=[Schedule("s", "* * * * *", child, order)]),
    ):
        with pytest.raises(InvalidInput, match=refusal):
            way()
    with pytest.raises(InvalidInput, match="prompt is <SecretStr>"):
        client.submit("agent", SecretStr(TOKEN))
    assert client.pending() == []
    memory.serve(tasks=[parent, child, write])
    for task, arguments in (("parent", {"many": False}), ("parent", {"many": True}), ("write", {})):
        run = client.enqueue(task, arguments)
        with pytest.raises(RunFailed, match=refusal):
            run.result(30)
        assert TOKEN not in repr(memory.events(run))
