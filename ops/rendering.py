"""Stored values as JSON, and stored text as something that a terminal will not obey."""

import base64
import dataclasses
import math
import re
from datetime import datetime
from typing import Any

from perdure.state.common import codec

_PLAIN = (str, int)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], codec.well_formed(text))


def jsonable(value: Any) -> Any:
    if value is None or isinstance(value, _PLAIN):  # most are, and the other tests are slow
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {name: jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no NaN
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else value
