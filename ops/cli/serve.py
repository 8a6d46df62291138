"""Commands for the HTTP server. They import it only when they are used."""

from pathlib import Path
from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, LogFormat, LogLevel, Namespace, Url
from perdure.ops.server import tokens as token_files
from perdure.ops.telemetry import logs
from perdure.producers.service import Service
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

tokens = typer.Typer(help="Tokens for the HTTP API.", no_args_is_help=True)

_MAX_BODY = 16 * 1024 * 1024


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8420,
    tokens: Annotated[
        Path | None, typer.Option(envvar="PERDURE_TOKENS_FILE", help="A file from `perdure tokens add`.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name under which clients reach this server. Repeat it for more.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="A site whose pages may call the API, such as https://app.example.com. Repeat it for more."),
    ] = None,
    max_body: Annotated[int, typer.Option(help="The largest request body, in bytes.")] = _MAX_BODY,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the HTTP API, the dashboard, /metrics and /healthz."""
    from perdure.ops.server import application, guard

    logs.start(log_format, log_level)
    host, allow_host = options.cleaned(host), options.cleaned(allow_host)
    checks.count(max_body, "--max-body", most=4 * _MAX_BODY)
    if wrong := [name for name in allow_host or () if guard.host_name(name) is None]:
        raise InvalidInput(f"--allow-host is {checks.brief(wrong[0])}: pass a name alone, such as perdure.example.com.")
    hosts = list(filter(None, map(guard.host_name, [host, *(allow_host or ())])))
    origins = list(map(guard.checked_origin, options.cleaned(allow_origin) or ()))
    known = token_files.Tokens(tokens and _tokens_path(tokens))
    with application.listen(host, port, known) as listener:
        service = Service(options.locate(url, namespace), namespace)
        application.run(service, known, listener, hosts, origins, max_body)


def _tokens_path(given: Path) -> Path:
    """A blank one is refused, since serving with no tokens in its place would let everyone in."""
    if (path := Path(options.cleaned(str(given)))) == Path():
        raise InvalidInput(f"--tokens or {token_files.FILE_VARIABLE} is blank: pass a file from `perdure tokens add`.")
    return path


@tokens.command()
def add(
    name: str,
    role: Annotated[str, typer.Option(help="read, produce or operate. Each includes those before it.")],
    principal: Annotated[str | None, typer.Option(help="Confine it to this principal's sessions.")] = None,
    agent: Annotated[
        list[str] | None, typer.Option(help="Confine it to this agent or task. Repeat it for more.")
    ] = None,
    tokens: Annotated[Path, typer.Option(envvar="PERDURE_TOKENS_FILE", help="The file to add it to.")] = Path(
        "tokens.toml"
    ),
    json: Json = False,
) -> None:
    """Make a token, and print its secret. The file keeps only the secret's hash."""
    tokens = _tokens_path(tokens)
    secret = token_files.add(tokens, name, options.cleaned(role), principal, options.cleaned(agent or []))
    printing.note(f"Added {name} to {tokens}. Its secret is shown only now. Use: perdure serve --tokens {tokens}")
    printing.emit({"name": name, "secret": secret}) if json else printing.say(secret)
