"""The user's own configuration files, where a program has no way to add perdure's settings to them."""

import json
import re
import tomllib
from datetime import date, time
from typing import Any

from perdure.consumers.harnesses.programs.wires import Json
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


def parse(data: bytes, what: str, *, is_toml: bool = False) -> Json:
    """TOML, or JSON that may have comments and trailing commas."""
    try:
        text = data.decode("utf-8-sig")
        if is_toml:
            return tomllib.loads(text)
        parsed = json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)).strip() or "{}")
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid {'TOML' if is_toml else 'JSON'}: {error_text(error)}") from None
    if not isinstance(parsed, dict):
        raise InvalidInput(f"{what} must hold a JSON object.")
    return parsed


def merged(*layers: Json) -> Json:
    """Tables are merged, and any other value of a later layer wins."""
    whole: Json = {}
    for layer in layers:
        for name, value in layer.items():
            are_tables = isinstance(value, dict) and isinstance(whole.get(name), dict)
            whole[name] = merged(whole[name], value) if are_tables else value
    return whole


def as_toml(config: Json) -> str:
    return "".join(f"{_toml(name)} = {_toml(value)}\n" for name, value in config.items())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(name)} = {_toml(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, date | time | float):
        return str(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
