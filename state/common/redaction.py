"""Keep secrets out of the error text that is logged and journaled."""

import os
import re

_SECRET_NAME = re.compile(r"KEYS?$|TOKEN$|SECRET|PASSWORD|PASSWD", re.IGNORECASE)
_SECRET_SHAPE = re.compile(
    r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)"
    r"|(\bBearer\s)[\w.~+/=-]{8,}"
    r"|([?&](?:password|api_?key|access_token|token|secret)=)[^\s&'\"]+"
    r"|\bsk-[\w*-]{8,}",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 8
MAX_ERROR_CHARS = 4000


def redact(text: str) -> str:
    """Hide passwords in URLs, bearer tokens, API keys, and the values of secret environment variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return _SECRET_SHAPE.sub(lambda match: "".join(filter(None, match.groups())) + "***", text)


def error_text(error: BaseException, *, named: bool = True) -> str:
    """An exception as bounded text without secrets, even if its `__str__` is broken."""
    try:
        message = redact(str(error)[: 2 * MAX_ERROR_CHARS])[:MAX_ERROR_CHARS]
    except Exception:
        message = ""
    if not message:
        return type(error).__name__
    return f"{type(error).__name__}: {message}" if named else message


def without_secret(text: str, secret: object) -> str:
    """For a key that is in no environment variable."""
    return text.replace(secret, "***") if isinstance(secret, str) and len(secret) >= 8 else text
