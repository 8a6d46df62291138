"""An approver's changes to a call's arguments."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput

MAX_BYTES = 1024 * 1024
_SHOWN_CHARS = 2000

Path = tuple[str | int, ...]


def checked(arguments: object) -> dict[str, Any]:
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        raise InvalidInput(f"arguments= is {checks.brief(arguments)}: pass a mapping of names to their new values.")
    plain: dict[str, Any] = codec.plain_input(arguments, "arguments=", MAX_BYTES)
    return plain


def changed(asked: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A form sends every argument back, and a secret among them as asterisks."""
    return {name: value for name, value in given.items() if name not in asked or not codec.matches(asked[name], value)}


def surprises(given: Any, asked: Any, meant: Any, path: Path = ()) -> Iterator[tuple[Path, bool]]:
    """The fields inside an edited value that it gives and the tool lacks (True), or leaves out and so resets (False).

    `asked` and `meant` are the value as it is shown, before the edit and with it.
    """
    if isinstance(given, dict) and isinstance(meant, dict):
        before = asked if isinstance(asked, dict) else {}
        for name in given:
            if name not in meant:
                yield (*path, name), True
            else:
                yield from surprises(given[name], before.get(name), meant[name], (*path, name))
        if path and given.keys() <= meant.keys():  # other names may be aliases of these
            yield from (((*path, n), False) for n in meant if n not in given and before.get(n, meant[n]) != meant[n])
    elif isinstance(given, list) and isinstance(meant, list) and len(given) == len(meant):
        is_alike = isinstance(asked, list) and len(asked) == len(given)
        for index, pair in enumerate(zip(given, meant, strict=True)):
            yield from surprises(pair[0], asked[index] if is_alike else None, pair[1], (*path, index))


def without(arguments: dict[str, Any], path: Path) -> dict[str, Any]:
    rest = copy.deepcopy(arguments)
    holder: Any = rest
    for part in path[:-1]:
        holder = holder[part]
    del holder[path[-1]]
    return rest


def shortened(value: Any) -> Any:
    text = codec.as_text(value)
    return value if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def told(result: str, edits: Iterable[Mapping[str, Any]]) -> str:
    """A call's result as its model gets it."""
    changes = codec.as_text(shortened({name: value for edit in edits for name, value in edit.items()}))
    return f"[Before approving this call, a person changed these of its arguments: {changes}]\n{result}"
