"""Check a call's arguments against its tool's schema. What cannot be decided here is left to the server."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from perdure.consumers.mcp.schemas import Schema


class Checker:
    """Without `is_whole`, parts of the schema are missing, and a `not` or a `oneOf` could refuse a valid value."""

    def __init__(self, schema: Schema, *, is_whole: bool) -> None:
        types = {
            name: {keyword: each[keyword] for keyword in ("type", "nullable") if keyword in each}
            for name, each in schema.get("properties", {}).items()
        }
        self._basic = _Validator({"type": "object", "required": schema.get("required", []), "properties": types})
        self._full = _Validator(schema, registry=Registry()) if is_whole else self._basic  # it fetches no reference

    def problem(self, arguments: Any) -> str | None:
        try:
            found = next(self._full.iter_errors(arguments), None)
        except Exception:  # such as a pattern that only JavaScript can read
            found = next(self._basic.iter_errors(arguments), None)
        return None if found is None else f"{'.'.join(map(str, found.path)) or 'the value'}: {found.message[:500]}"


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Character classes are ASCII in JavaScript and Unicode in Python, and the server may be in either."""
    if isinstance(value, str) and not (re.search(pattern, value) or re.search(pattern, value, re.ASCII)):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _or_null(keyword: str) -> Any:
    """OpenAPI 3.0 has `nullable` instead of a type for null."""

    def check(validator: Any, expected: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
        if not (value is None and schema.get("nullable")):
            yield from Draft202012Validator.VALIDATORS[keyword](validator, expected, value, schema)

    return check


_Validator = validators.extend(
    Draft202012Validator,
    {"multipleOf": _multiple_of, "pattern": _pattern}
    | {keyword: _or_null(keyword) for keyword in ("type", "enum", "$ref", "allOf", "anyOf", "oneOf")},
)
