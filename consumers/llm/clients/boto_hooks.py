"""Hooks for boto, which takes no settings for a single request, and blocks a thread while it waits."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from anyio import to_thread

from perdure.consumers.llm.clients.access import at
from perdure.consumers.llm.clients.traffic import Traffic, current

_INSTALLED = "_perdure_hooks"
_IDLE_CONNECTIONS = 1000  # boto keeps 10, and logs a warning for each further one


def install(model: Any) -> None:
    # pydantic-ai would warn that it ignores the setting, which these hooks honour.
    vars(model)["unsupported_settings"] = model.unsupported_settings - {"max_retries"}
    client = model.client
    if _INSTALLED in vars(client):
        return
    vars(client)[_INSTALLED] = True
    hooks: dict[str, Callable[..., Any]] = {
        "before-call": _before_call,
        "before-send": partial(_before_send, at(client, "_endpoint.http_session")),
        "before-parse": _before_parse,
        "needs-retry": _never_retry,
    }
    for operation in ("Converse", "ConverseStream"):
        for event, hook in hooks.items():
            client.meta.events.register_first(f"{event}.bedrock-runtime.{operation}", hook)


@contextmanager
def own_thread(traffic: Traffic) -> Iterator[None]:
    """Give the request a thread, and free that thread if the request is given up."""
    # anyio lends out 40 threads. A further stream would wait for one of them, and seem to stall.
    limiter = to_thread.current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens -= 1
        # pydantic-ai closes a stream that has begun. Until then it only abandons the thread.
        if (connection := traffic.connection) is not None and connection.perdure_traffic is traffic:
            with suppress(AttributeError, OSError):
                connection.sock.shutdown(socket.SHUT_RDWR)


def _before_call(context: dict[str, Any], **_: Any) -> None:
    if traffic := current.get():
        context["read_timeout"] = traffic.instead_of(context["client_config"].read_timeout)


def _before_send(session: Any, request: Any, **_: Any) -> None:
    if current.get() is None:
        return
    with suppress(AttributeError):  # an app may have replaced the session
        manager = session._get_connection_manager(request.url, session._proxy_config.proxy_url_for(request.url))  # noqa: SLF001
        pool = manager.connection_from_url(request.url)
        if "_get_conn" not in vars(pool):
            vars(pool)["_get_conn"] = partial(_noting_connection, pool._get_conn)  # noqa: SLF001
            pool.pool.maxsize = max(pool.pool.maxsize, _IDLE_CONNECTIONS)


def _noting_connection(get: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    connection = get(*args, **kwargs)
    connection.perdure_traffic = traffic = current.get()  # so that an earlier request leaves it alone
    if traffic:
        traffic.connection = connection
    return connection


def _before_parse(response_dict: dict[str, Any], **_: Any) -> None:
    if traffic := current.get():
        traffic.answered(response_dict["status_code"])
        if hasattr(body := response_dict["body"], "stream"):
            body.stream = partial(_counting, traffic, body.stream)


def _counting(traffic: Traffic, read: Callable[..., Iterator[bytes]], *args: Any, **kwargs: Any) -> Iterator[bytes]:
    for chunk in read(*args, **kwargs):
        traffic.signs += 1
        yield chunk


def _never_retry(response: Any, caught_exception: Exception | None, operation: Any, **_: Any) -> None:
    """It raises what boto would. To answer "no" would still let the adaptive mode sleep before the next request."""
    if current.get() is None:
        return
    if caught_exception is not None:
        raise caught_exception
    http_response, parsed = response
    if http_response.status_code >= 300:
        from botocore.exceptions import ClientError

        raise ClientError(parsed, operation.name)
