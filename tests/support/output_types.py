"""Types of answers. Each comes with an answer in JSON, and the arguments in which a model gives that."""

from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypeAliasType, TypedDict

T = TypeVar("T")


class Refund(BaseModel):
    kind: Literal["refund"]
    cents: int


class Refusal(BaseModel):
    kind: Literal["refusal"]
    why: str


class Tree(BaseModel):
    name: str
    children: list["Tree"]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Question(BaseModel):
    response: "Reply | None" = None


class Reply(BaseModel):
    questions: list[Question]


@dataclass
class Booking:
    day: date
    guest_name: Annotated[str, Field(alias="guestName")]


class Size(TypedDict):
    width: int


class Point(NamedTuple):
    x: int
    label: str


class Mood(Enum):
    GOOD = "good"
    BAD = "bad"


Nested = TypeAliasType("Nested", "int | list[Nested]")

TREE = {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": []}]}]}
REFUND, REFUSAL = {"kind": "refund", "cents": 5}, {"kind": "refusal", "why": "late"}
_OBJECTS = {
    "model": (Refund, REFUND),
    "described": (Annotated[Refund, Field(description="What to pay.")], REFUND),
    "recursive": (Tree, TREE),
    "mutual": (Question, {"response": {"questions": [{"response": None}]}}),
    "generic": (Page[Refund], {"items": [REFUND]}),
    "dataclass": (Booking, {"day": "2026-03-01", "guestName": "A"}),
    "typed-dict": (Size, {"width": 3}),
}
_OTHERS = {
    "list": (list[Refund], [REFUND, REFUND]),
    "empty-list": (list[str], []),
    "list-of-recursive": (list[Tree], [TREE]),
    "recursive-alias": (Nested, [1, [2, [3]]]),
    "union": (Refund | Refusal, REFUSAL),
    "tagged-union": (Annotated[Refund | Refusal, Field(discriminator="kind")], REFUND),
    "optional": (Refund | None, None),
    "text-or-model": (str | Refund, "[no]"),
    "mapping": (dict[str, int], {"response": 1, "other": 2}),
    "root-model": (RootModel[list[int]], [1, 2]),
    "tuple": (tuple[int, Refund], [1, REFUND]),
    "named-tuple": (Point, [1, "a"]),
    "set": (set[int], [7]),
    "int": (Annotated[int, Field(ge=0)], 0),
    "bool": (bool, False),
    "date": (date, "2026-03-01"),
    "literal": (Literal["yes", "no"], "no"),
    "enum": (Mood, "bad"),
    "any": (Any, {"a": [1]}),
}
CASES = {name: (kind, answer, answer) for name, (kind, answer) in _OBJECTS.items()} | {
    name: (kind, answer, {"response": answer}) for name, (kind, answer) in _OTHERS.items()
}
