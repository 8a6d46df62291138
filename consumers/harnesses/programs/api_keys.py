"""A model key that is a function of the context."""

from collections.abc import Awaitable, Callable

from pydantic import SecretStr

from perdure.consumers.definitions import hooks
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.retry import Retry, is_transient
from perdure.consumers.errors import Transient
from perdure.consumers.harnesses.attempts import WrongSurroundings
from perdure.consumers.harnesses.turn import Turn
from perdure.state.common.redaction import error_text

KeyFunction = Callable[[Context], str | SecretStr | Awaitable[str | SecretStr | None] | None]


async def ask(function: KeyFunction, turn: Turn, retry: Retry, what: str) -> str:
    """The worker's own key is no fallback: it would pay for a tenant who has none. No error quotes the result."""
    try:
        given = await hooks.ask(turn.__perdure__.runtime.threads, function, turn.ctx)
    except Transient:
        raise
    except Exception as error:
        outcome = Transient if is_transient(retry, error) else WrongSurroundings
        raise outcome(f"{what} raised {error_text(error)}") from None
    given = given.get_secret_value() if isinstance(given, SecretStr) else given
    if not isinstance(given, str | None):
        raise WrongSurroundings(f"{what} gave a value of the type {type(given).__name__}: return the key as text.")
    if not (key := (given or "").strip()):
        raise WrongSurroundings(f"{what} gave no key for this run. Make it return one, and retry the run.")
    if not (key.isascii() and key.isprintable()):
        raise WrongSurroundings(f"{what} gave a key that cannot be sent in a header: return printable ASCII.")
    return key
