"""Read settings as they are delivered: pasted, from a file saved on Windows, or from a mounted secret."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from perdure.state.common.errors import InvalidInput

_BLANKS = re.compile(r"\A[\s\ufeff\u200b]+|[\s\ufeff\u200b]+\Z")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_LIBRARY_VARIABLE = re.compile(
    r"(OPENAI|AZURE_OPENAI|ANTHROPIC|GOOGLE|GEMINI|GROQ|MISTRAL|OPENROUTER|DEEPSEEK|OLLAMA)"
    r"_(API_KEY|AUTH_TOKEN|BASE_URL|ENDPOINT)"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK|(DEFAULT_)?REGION)"
    r"|OTEL_(SERVICE_NAME|EXPORTER_OTLP_\w+)"
)


def clean(text: str) -> str:
    """Without the blanks, line ends, byte order mark and pair of quotes around it."""
    text = _BLANKS.sub("", text)
    return _BLANKS.sub("", text[1:-1]) if len(text) > 1 and text[0] + text[-1] in _QUOTES else text


def read(variable: str) -> str | None:
    """An empty variable is the same as one that is not set."""
    return clean(os.environ.get(variable, "")) or None


def clean_library_variables() -> None:
    """The libraries for models and traces read these themselves. The app's other variables stay as they are."""
    for name in filter(_LIBRARY_VARIABLE.fullmatch, list(os.environ)):
        if (value := clean(os.environ[name])) != os.environ[name]:
            os.environ[name] = value


@contextmanager
def naming(variable: str, value: object) -> Iterator[None]:
    """Name the variable in a refusal of its value. The value is left out, since it may hold a secret."""
    try:
        yield
    except InvalidInput as error:
        if isinstance(value, str) and clean(value) == read(variable):
            raise InvalidInput(f"{variable}: {error}") from None
        raise
