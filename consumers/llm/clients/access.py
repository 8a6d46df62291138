"""Where each library keeps its HTTP client and its credentials."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

_HTTP_CLIENTS = ("_client", "_api_client._async_httpx_client", "sdk_configuration.async_client")
_KEYS = (
    "api_key", "auth_token", "aws_secret_key",  # OpenAI, Anthropic, Groq
    "_api_client.api_key",  # Google
    "sdk_configuration.security.api_key",  # Mistral
    "_request_signer._auth_token.token", "_request_signer._credentials.__dict__.secret_key",  # Bedrock
)  # fmt: skip
# Tokens that are renewed differ from process to process, so these stand for them.
_ACCOUNTS = (
    "_api_client.project",
    "project_id",
    "aws_profile",
    "_request_signer._credentials._refresh_using.__self__._role_arn",
)
# They are read from the object's fields, because its properties would renew them over the network.
_TOKENS = (
    "aws_session_token",
    "access_token",
    "_api_client._credentials.token",
    *(f"_request_signer._credentials.__dict__.{name}" for name in ("token", "_token", "_secret_key")),
)


def models_in(model: Any) -> Iterator[Any]:
    """Those that make the requests."""
    if isinstance(model, FallbackModel):
        for each in model.models:
            yield from models_in(each)
    elif isinstance(model, WrapperModel):
        yield from models_in(model.wrapped)
    else:
        yield model


def http_client_of(client: Any) -> Any:
    """The httpx client that sends this event loop's requests, or None."""
    for path in _HTTP_CLIENTS:
        if hasattr(found := at(client, path), "event_hooks"):
            # Google's own client hands each request to another, which does not share its hooks.
            return found._client_for_running_loop() if at(found, "_per_loop") else found  # noqa: SLF001
    return None


def is_boto(client: Any) -> bool:
    return type(client).__module__ == "botocore.client"


def credentials_of(model: Any) -> list[str]:
    """What tells one account from another."""
    return _texts(model, (*_KEYS, *_ACCOUNTS))


def secrets_of(model: Any) -> list[str]:
    return _texts(model, (*_KEYS, *_TOKENS))


def _texts(model: Any, paths: tuple[str, ...]) -> list[str]:
    clients = [at(each, "client") for each in models_in(model)]
    return [found for client in clients for path in paths if isinstance(found := at(client, path), str)]


def at(value: Any, path: str) -> Any:
    """None if the library has no such attribute."""
    for name in path.split("."):
        if (value := value.get(name) if isinstance(value, dict) else getattr(value, name, None)) is None:
            break
    return value
