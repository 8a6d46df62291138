"""What only the provider can find wrong with a conversation, as its error tells it."""

import re

from pydantic_ai.exceptions import FallbackExceptionGroup, ModelContextWindowExceededError, ModelHTTPError

FILES = re.compile(
    r"(?<![a-z])(images?|pdfs?|documents?|files?|media|mime|audio|video|vision|multi-?modal)(?![a-z])"
    r"|content must be a string",
    re.IGNORECASE,
)
"""An image is damaged, a PDF is locked, or the model reads only text."""
THINKING = re.compile(r"signature|encrypted.content|thinking.{0,30}block|\b(rs|msg|fc)_\w+", re.IGNORECASE)
"""It was signed for another account, or the provider no longer has the item that an id names."""
_UNREADABLE = re.compile(
    r"(load|decode|identify|process|invalid|unsupported) (the )?(image|audio)|(image|audio)( input|: unknown format)",
    re.IGNORECASE,
)
"""Local servers refuse a file with a 500. Most 500s pass, and may speak of any file, so these words are narrower."""


def is_about(subject: re.Pattern[str], error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(is_about(subject, each) for each in error.exceptions)
    if not isinstance(error, ModelHTTPError) or isinstance(error, ModelContextWindowExceededError):
        return False
    said = str(error.body).replace(error.model_name, "")
    if error.status_code == 500:
        return subject is FILES and _UNREADABLE.search(said) is not None
    return error.status_code in (400, 404, 415, 422) and subject.search(said) is not None
