"""The headers that a function gives for one user: checking them, and keeping them out of what is stored."""

import asyncio
import base64
import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from perdure.state.common import redaction
from perdure.state.common.errors import InvalidInput

Headers = dict[str, str]

_NAME, _VALUE = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII), re.compile(r"[\t\x20-\x7e]*")
_CREDENTIAL_NAME = re.compile(
    r"(auth|authorization|authentication|credentials?|jwt|signature|token|keys?|session|sessionid|sid)$|secret|passw",
    re.IGNORECASE,
)
_PUBLIC_NAME = re.compile(r"(cache|idempotency|partition|project|public|routing)[-_]?key$", re.IGNORECASE)
_RELATED_NAME = re.compile(r"auth|credential|jwt|session|signature|token", re.IGNORECASE)
_GENERATED = re.compile(r"(?=[a-z]{0,11}\d)[a-z\d]{12}|[a-z\d]{20}", re.IGNORECASE)
_SHORTEST_IN_RESULTS = 8


def checked(given: object, what: str) -> Headers:
    """No error shows a value. The HTTP library's own would."""
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{what} must be a mapping of names to text, and is {type(given).__name__}")
    headers = {}
    for name, value in given.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidInput(f"{what} has a name that no header can have: use letters, digits and '-'")
        value = value.get_secret_value() if isinstance(value, redaction.SECRETS) else value
        value = value.decode("latin-1") if isinstance(value, bytes) else value
        if not isinstance(value, str):
            raise InvalidInput(f"{what} must have text for {name}, and has {type(value).__name__}")
        if not _VALUE.fullmatch(value := value.strip()):
            raise InvalidInput(f"{what} must have one line of ASCII for {name}")
        headers[name.lower()] = value
    return headers


async def ask(function: Callable[[Any], Any], context: object) -> Headers:
    given = function(context) if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function, context)
    return checked(await given if inspect.isawaitable(given) else given, "its result")


def _is_credential(name: str, value: str, *, suspect: bool) -> bool:
    """Either the name says so, as X-Auth-Token does and X-Auth-User does not, or a suspect value looks generated."""
    is_named = _CREDENTIAL_NAME.search(name) and not _PUBLIC_NAME.search(name)
    return bool(is_named or (suspect and _GENERATED.search(value)))


def secrets_in(headers: Headers, *, shortest: int = _SHORTEST_IN_RESULTS, suspect_all: bool = False) -> list[str]:
    """The forms in which a server may echo the credentials, longest first."""
    found = set()
    for name, value in headers.items():
        if name == "cookie":
            for cookie, _, content in (each.strip().partition("=") for each in value.split(";")):
                if _is_credential(cookie, content, suspect=True):
                    found.add(content.strip('" '))
            found.add(value)
        elif _is_credential(name, value, suspect=suspect_all or bool(_RELATED_NAME.search(name))):
            scheme, _, token = value.partition(" ")
            found |= {value, token.strip()}
            if scheme.lower() == "basic":
                with suppress(ValueError):
                    user, _, password = base64.b64decode(token).decode().partition(":")
                    found.add(password or user)
    forms = {
        form
        for secret in found
        if len(secret) >= shortest
        for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], secret.replace("/", "\\/"))
    }
    return sorted(forms, key=len, reverse=True)


def without(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
