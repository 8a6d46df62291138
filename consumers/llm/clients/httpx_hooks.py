"""Hooks for the HTTP client of every library but boto. They serve httpx and httpx2 alike."""

import math
from typing import Any

from perdure.consumers.llm.clients.traffic import Traffic, current

_SERVER_TIMEOUT = "x-server-timeout"  # Google's server ends the request then


class _Timeouts(dict[str, Any]):
    """By phase. Anthropic's library sets the one for reading again, once the headers have come."""

    def __init__(self, traffic: Traffic, given: dict[str, Any]) -> None:
        super().__init__({phase: traffic.instead_of(seconds) for phase, seconds in given.items()})
        self._traffic = traffic

    def __setitem__(self, phase: str, seconds: Any) -> None:
        super().__setitem__(phase, self._traffic.instead_of(seconds))


def install(http_client: Any) -> None:
    hooks = http_client.event_hooks
    if _on_response not in hooks["response"]:
        hooks["request"].append(_on_request)
        hooks["response"].append(_on_response)


async def _on_request(request: Any) -> None:
    if (traffic := current.get()) is None:
        return
    request.extensions["timeout"] = _Timeouts(traffic, request.extensions.get("timeout", {}))
    if (seconds := request.headers.get(_SERVER_TIMEOUT, "")).isdecimal():
        request.headers[_SERVER_TIMEOUT] = str(math.ceil(traffic.instead_of(int(seconds))))


async def _on_response(response: Any) -> None:
    if traffic := current.get():
        traffic.answered(response.status_code, response)
