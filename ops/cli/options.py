"""The options that commands share."""

import getpass
import json
import logging
from collections.abc import Callable
from typing import Annotated, Any

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.telemetry import logs
from perdure.state.common import settings
from perdure.state.common.errors import InvalidInput
from perdure.state.redis.store import URL_VARIABLE, Store

Url = Annotated[str | None, typer.Option(help="The Redis URL. Default: PERDURE_URL, or else the embedded server.")]
Namespace = Annotated[str | None, typer.Option(help="Default: PERDURE_NAMESPACE, or else 'perdure'.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Session = Annotated[str | None, typer.Option(help="The session to add the run to. Default: one of its own.")]
Key = Annotated[str | None, typer.Option(help="An idempotency key: the same key gives the same run.")]
Queue = Annotated[str | None, typer.Option(help="Overrides the queue that the agent or task declares.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="Repeat it for more.")]
Timeout = Annotated[float | None, typer.Option(help="Stop waiting after this many seconds. The run goes on.")]
By = Annotated[str | None, typer.Option(help="Who decided, for the journal. Default: your user name.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the journal.")]


def cleaned(value: Any) -> Any:
    """The callback of a flag that is a setting. Data, such as a prompt or a key, is taken as it is."""
    if isinstance(value, list):
        return list(map(cleaned, value))
    return settings.clean(value) if isinstance(value, str) else value


def _one_of(*choices: str, default: str) -> Callable[..., str]:
    def choose(parameter: typer.CallbackParam, value: str) -> str:
        if (chosen := settings.clean(value).lower() or default) not in choices:
            listed = " or ".join(map(repr, choices))
            raise InvalidInput(f"{parameter.opts[0]} or {parameter.envvar} is not valid: pass {listed}.")
        return chosen

    return choose


_format, _level = _one_of(*logs.FORMATS, default="text"), _one_of(*logs.LEVELS, default="info")
LogFormat = Annotated[str, typer.Option(envvar="PERDURE_LOG_FORMAT", callback=_format, help="text or json.")]
LogLevel = Annotated[
    str, typer.Option(envvar="PERDURE_LOG_LEVEL", callback=_level, help="debug, info, warning or error.")
]


def locate(url: str | None, namespace: str | None) -> str:
    """The URL to use. With none given, start or join the embedded server, and say where it is."""
    url = settings.clean(url or "") or settings.read(URL_VARIABLE) or "embedded://"
    store = Store(url, namespace)
    note = logging.getLogger("perdure").info if logs.are_json() else printing.note
    if store.embedded is not None and store.started_embedded:
        note(f"Started the embedded Redis, with its data in {store.embedded.folder}. To stop it: perdure embedded stop")
    elif store.embedded is not None:
        note(f"Using the embedded Redis in {store.embedded.folder}")
    return url


def admin(url: str | None, namespace: str | None) -> Admin:
    return Admin(locate(url, namespace), namespace=namespace)


def operator(by: str | None) -> str | None:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):
        return None


def parse_json(text: str, what: str, example: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise InvalidInput(f"{what} is nested too deeply: use at most 100 levels.") from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not JSON ({error}). Quote it for the shell, like {example}.") from None
