"""Make and check the ids of runs, steps and requests."""

import hashlib
import re
import secrets


def opaque(text: str) -> str:
    """Stand in for user's text in a key, so that any text is safe there and none is revealed."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def new_run_id() -> str:
    return "run_" + secrets.token_hex(10)


def child_run_id(parent: str, operation: str, index: int) -> str:
    """Derived, so that a tool that is entered again finds its children with nothing to look up."""
    return "run_" + opaque(f"{parent}:{operation}:{index}")[:20]


def child_run_ids(parent: str, operation: str, total: int) -> list[str]:
    return [child_run_id(parent, operation, index) for index in range(total)]


def split_step_id(text: str) -> tuple[str, str, int] | None:
    """The run, the step and the number in the id of an uncertain attempt or of a request for approval."""
    found = re.fullmatch(r"(run_[0-9a-f]{20}):([0-9a-z.]{1,100}):([0-9]{1,9})", text)
    return found and (found[1], found[2], int(found[3]))


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"run_[0-9a-f]{20}", text) is not None


def new_token() -> str:
    """Name one request, so that a script knows it when it is sent again."""
    return secrets.token_hex(8)
