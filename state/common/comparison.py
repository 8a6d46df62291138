"""Whether a stored input is the same as a new one, when their bytes differ."""

import json
from typing import Any

_sort_key = json.JSONEncoder(check_circular=False, sort_keys=True).encode
_MEMBERS, _ANYTHING = object(), object()

# By key or index, the places of a value that are compared loosely. The members of a set share one place.
_Places = dict[object, "_Places"]


class Unordered(list[Any]):
    """The members of a set. The first release stored those of a model's sets in any order."""


class Withheld(str):
    """Stands for a value that is kept out of the journal, and so cannot be compared."""


def matches(stored: Any, plain: Any) -> bool:
    """Whether they differ in nothing but the order of mappings and of what `plain` marks as sets, and as 1 from 1.0."""
    places = _loose_places(plain, {})
    return _sort_key(_canonical(stored, places)) == _sort_key(_canonical(plain, places))


def has_variants(plain: Any) -> bool:
    """Whether a value with another fingerprint could match it."""
    if isinstance(plain, dict):
        return any(map(has_variants, plain.values()))
    if isinstance(plain, list):
        return isinstance(plain, Unordered) or any(map(has_variants, plain))
    return type(plain) is int or (type(plain) is float and plain.is_integer())


def in_order(items: list[Any]) -> Unordered:
    """Texts go as `sorted` puts them, so that a model whose serializer sorts them keeps its bytes."""
    return Unordered(sorted(items, key=None if all(type(item) is str for item in items) else _sort_key))


def _loose_places(value: Any, places: _Places) -> _Places:
    if isinstance(value, Withheld):
        places[_ANYTHING] = {}
    elif isinstance(value, Unordered):
        members = places.setdefault(_MEMBERS, {})
        for item in value:
            _loose_places(item, members)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list | tuple | Withheld):
                _loose_places(item, places.setdefault(key, {}))
    return places


def _canonical(value: Any, places: _Places) -> Any:
    if _ANYTHING in places:
        return None
    if isinstance(value, dict):
        return {key: _canonical(item, places.get(key, {})) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if _MEMBERS in places:
            return sorted((_canonical(item, places[_MEMBERS]) for item in value), key=_sort_key)
        return [_canonical(item, places.get(index, {})) for index, item in enumerate(value)]
    return int(value) if type(value) is float and value.is_integer() else value
