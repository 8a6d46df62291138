"""Typed answers whose fields have defaults or aliases."""

from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from perdure import Agent
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.llm import answers
from perdure.state.common import codec


class Plan(BaseModel):
    steps: int = 0


@dataclass
class PlainPlan:
    steps: int = 0


class Aliased(BaseModel):
    steps: int = Field(0, validation_alias=AliasChoices("count", "n"))


class Open(BaseModel, extra="allow"):
    steps: int = 0


def read(kind, arguments):
    return answers.answer_of(Agent("a", "test", output_type=kind), arguments)


@pytest.mark.parametrize("kind", [Plan, PlainPlan])
@pytest.mark.parametrize("given", [{"error": "I cannot do that"}, {"response": {"steps": 1}}])
def test_an_object_with_only_unknown_keys_is_corrected(kind, given):
    with pytest.raises(BadArguments, match="none of the answer's fields: steps"):
        read(kind, given)
    answers.read_text(Agent("a", "test", output_type=kind), codec.as_text(given), marker := {})
    assert list(marker) == ["correction"]
    assert (read(kind, {}), read(kind, given | {"steps": 2})) == ({"steps": 0}, {"steps": 2})


def test_keys_that_the_type_reads_are_known_though_its_schema_omits_them():
    assert TypeAdapter(Aliased).validate_python(read(Aliased, {"n": 2}), by_name=True).steps == 2
    assert read(Open, {"more": 1}) == {"steps": 0, "more": 1}


def test_a_decimal_in_a_string_keeps_its_digits():
    assert read(Decimal, {"response": "12345678901234567890.123456789"}) == "12345678901234567890.123456789"
