"""Turn what a library raises into one of pydantic-ai's errors, without secrets."""

import functools
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from pydantic_ai import exceptions

from perdure.consumers.llm.clients.traffic import Traffic
from perdure.state.common.redaction import error_text, without_secret

_LIBRARIES = frozenset({
    "openai", "anthropic", "google", "botocore", "groq", "mistralai", "huggingface_hub", "pydantic_ai", "pydantic",
    "httpx", "httpx2", "httpcore", "httpcore2", "h11", "h2", "anyio", "aiohttp", "urllib3",
})  # fmt: skip
# By name, because most of these libraries are optional.
_TRANSPORT_ERRORS = frozenset({"TransportError", "ClientConnectionError", "SSLError", "ConnectionError"})
_LEFT_ALONE = (
    exceptions.AgentRunError, exceptions.UserError, exceptions.ModelRetry, ExceptionGroup, MemoryError, Warning,
)  # fmt: skip


def normalised(error: Exception, model_name: str, traffic: Traffic, secrets: Sequence[str]) -> Exception:
    """An error of the app's own code, or one in making the request, is returned as it is."""
    _hide(error, secrets)
    if isinstance(error, _LEFT_ALONE) or not _is_from_library(error):
        return error
    text = _without_secrets(error_text(error), secrets)
    if traffic.status is not None and traffic.status >= 400:
        headers = getattr(traffic.response, "headers", None)
        return exceptions.ModelHTTPError(traffic.status, model_name, f"unreadable ({text})", headers=headers)
    if any(kind.__name__ in _TRANSPORT_ERRORS for kind in type(error).__mro__):
        return exceptions.ModelConnectionError(model_name, f"the connection to the model failed: {text}")
    if traffic.status is not None and type(error).__module__ != exceptions.__name__:
        return exceptions.ModelInvalidResponseError(model_name, f"the model's response could not be read: {text}")
    return error


def _without_secrets(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, secrets) for item in value]
    return functools.reduce(without_secret, secrets, value) if isinstance(value, str) else value


def _hide(error: BaseException, secrets: Sequence[str]) -> None:
    """A provider may quote a key, and one that was looked up for a customer is in no environment variable.

    The causes are cleaned too, because a traceback shows them.
    """
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        waiting += [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, ExceptionGroup) else ())]
        BaseException.__setattr__(each, "args", tuple(_without_secrets(list(each.args), secrets)))  # it may be frozen
        fields = vars(each)
        fields.update({name: _without_secrets(fields[name], secrets) for name in ("message", "body") if name in fields})


def _is_from_library(error: BaseException) -> bool:
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return next((name for name in reversed(packages) if name not in sys.stdlib_module_names), None) in _LIBRARIES
