"""The one way to make a request with a provider's library."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from perdure.consumers.llm.clients import access, boto_hooks, errors, httpx_hooks
from perdure.consumers.llm.clients.traffic import Traffic, current


@contextmanager
def supervised(model: Any, settings: Mapping[str, Any] | None, timeout: float) -> Iterator[Traffic]:
    """Within it, the model's library gives up no sooner than `timeout`, and raises only pydantic-ai's errors.

    boto does not retry. The other libraries are told so by the setting `max_retries`.
    """
    models, needs_thread = list(access.models_in(model)), False
    is_chosen = any("timeout" in (given or {}) for given in (settings, *(each.settings for each in models)))
    traffic = Traffic(0 if is_chosen else timeout)
    for each in models:  # for every request, because a provider may be given a new client
        if access.is_boto(client := access.at(each, "client")):
            boto_hooks.install(each)
            needs_thread = True
        elif (http_client := access.http_client_of(client)) is not None:
            httpx_hooks.install(http_client)
    token = current.set(traffic)
    try:
        with boto_hooks.own_thread(traffic) if needs_thread else nullcontext():
            yield traffic
    except Exception as error:
        typed = errors.normalised(error, model.model_name, traffic, access.secrets_of(model))
        if typed is error:
            raise
        raise typed from error
    finally:
        current.reset(token)
