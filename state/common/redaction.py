"""Keep secrets out of the error text that is logged and journaled."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from pydantic import Secret, SecretBytes, SecretStr

from perdure.state.common import settings
from perdure.state.common.structure import SEQUENCES, SETS, fields_of, is_record

SECRETS = (SecretStr, SecretBytes, Secret)

_SECRET_NAME = re.compile(r"KEYS?$|TOKEN$|SECRET|PASSWORD|PASSWD", re.IGNORECASE)
_SECRET_SHAPE = re.compile(
    r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)"
    r"|(\bBearer\s)[\w.~+/=-]{8,}"
    r"|([?&](?:password|api_?key|access_token|token|secret)=)[^\s&'\"]+"
    r"|(\[type=\w{1,64}, input_value=).{1,200}?(?=, input_type=)"  # pydantic quotes a secret before it is one
    r"|\bsk-[\w*-]{8,}",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 8
SHORTEST_MARKED_SECRET = 4
_MOST_HIDDEN = 200  # of one value. More are data, and would slow down every error
MAX_ERROR_CHARS = 4000

# Longest first, so that one which contains another is hidden whole.
_hidden: list[str] = []
_hidden_for_now: dict[object, set[str]] = {}


def hide(value: object) -> None:
    """From here on, `redact` hides the texts in a value that an app has bound to a function."""
    _hidden[:] = sorted({*_hidden, *_forms(value)}, key=len, reverse=True)


@contextmanager
def hiding(values: Iterable[object]) -> Iterator[None]:
    """For a step's values. They may differ in every run, so they cannot be kept for good."""
    _hidden_for_now[token := object()] = {form for value in values for form in _forms(value)}
    try:
        yield
    finally:
        del _hidden_for_now[token]


def _forms(value: object) -> Iterator[str]:
    """An error often quotes a text, and a secret from a file ends in a line end that its user strips."""
    for text in islice(texts_in(value), _MOST_HIDDEN):
        yield from (text, repr(text)[1:-1])
        if len(stripped := text.strip()) >= min(len(text), SHORTEST_MARKED_SECRET):
            yield stripped


def marked_in(value: object, depth: int = 4) -> list[object]:
    """The `SecretStr`s and the like in a value."""
    if isinstance(value, str | int | float | None):
        return []
    if isinstance(value, SECRETS):
        return [value]
    value = fields_of(value) if is_record(value) else value
    if not (depth and isinstance(value, (dict, *SEQUENCES, *SETS))):
        return []
    items = islice(value.values() if isinstance(value, dict) else value, _MOST_HIDDEN)
    return [secret for item in items for secret in marked_in(item, depth - 1)]


def texts_in(value: object, shortest: int = _SHORTEST_SECRET, depth: int = 4) -> Iterator[str]:
    """Short ones are left out, because they would be found in any message."""
    if isinstance(value, SECRETS):
        value, shortest = value.get_secret_value(), SHORTEST_MARKED_SECRET
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    value = fields_of(value) if is_record(value) else value
    if isinstance(value, str):
        if len(value) >= shortest:
            yield value
    elif depth and isinstance(value, (dict, *SEQUENCES, *SETS)):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, SHORTEST_MARKED_SECRET if is_secret_name(name) else shortest, depth - 1)


def is_secret_name(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET_NAME.search(name) or name.lower() in ("authorization", "cookie"))


def redact(text: str) -> str:
    """Hide passwords in URLs, bearer tokens, API keys, bound values, and those of secret environment variables."""
    # Copied, because a thread may redact while the event loop starts a step.
    for_now = [text for texts in _hidden_for_now.copy().values() for text in texts]
    for value in sorted({*_hidden, *for_now}, key=len, reverse=True) if for_now else _hidden:
        text = text.replace(value, "***")
    for name, value in os.environ.items():
        # Cleaned, since a library may quote it stripped, or with its line end escaped.
        if _SECRET_NAME.search(name) and len(value := settings.clean(value)) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _SECRET_SHAPE.sub(lambda match: "".join(filter(None, match.groups())) + "***", text)


def error_text(error: BaseException, *, named: bool = True) -> str:
    """An exception as bounded text without secrets, even if its `__str__` is broken."""
    try:
        message = redact(str(error)[: 2 * MAX_ERROR_CHARS])[:MAX_ERROR_CHARS]
    except Exception:
        message = ""
    if not message:
        return type(error).__name__
    return f"{type(error).__name__}: {message}" if named else message


def without_secret(text: str, secret: object) -> str:
    """For a key that is in no environment variable."""
    return text.replace(secret, "***") if isinstance(secret, str) and len(secret) >= 8 else text
