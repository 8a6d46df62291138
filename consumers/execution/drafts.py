"""The documents that one attempt may write, and the edits that it would commit."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from perdure.consumers.errors import Transient
from perdure.state.common import codec
from perdure.state.model import documents
from perdure.state.model.documents import Document, Stored, WrongShape
from perdure.state.model.leases import Lease


class Drafts:
    def __init__(self, lease: Lease, writable: Mapping[str, Document | str]) -> None:
        """The documents are loaded now, so that one with the wrong shape stops the tool before it acts."""
        self._writable = writable
        self._stored = {name: lease.document(name) for name in writable}
        self._before: dict[str, str] = {}
        self.values = {name: self._load(name) for name in writable}

    def edits(self) -> list[documents.DocumentEdit] | None:
        found = []
        for name, document in self._writable.items():
            plain = documents.to_plain(document, self.values[name])
            if codec.fingerprint(plain) != self._before[name]:
                found.append(documents.edit(document, self._stored[name], plain))
        return found or None

    def reset(self, stored: Mapping[str, Stored] | None = None) -> None:
        """Drop the edits, and go on from these stored values. Code that holds a value, or a part of it, still can."""
        self._stored |= stored or {}
        for name, value in self.values.items():
            _overwritten(value, self._load(name))

    def _load(self, name: str) -> Any:
        try:
            value = documents.load(self._writable[name], self._stored[name])
        except WrongShape as error:
            raise Transient(str(error)) from None  # a worker with newer code may take the next attempt
        self._before[name] = codec.fingerprint(codec.plain_result(value)[0])
        return value


def _overwritten(old: Any, new: Any, seen: set[int] | None = None) -> Any:
    """`old` with the content of `new`, if it can be changed in place, and otherwise `new`."""
    seen = set() if seen is None else seen
    if type(old) is not type(new) or id(old) in seen:  # an edit may have put one list in two places
        return new
    seen.add(id(old))
    if isinstance(old, BaseModel):
        _overwritten(vars(old), vars(new), seen)
        _overwritten(old.model_extra, new.model_extra, seen)
    elif isinstance(old, dict):
        merged = {key: _overwritten(old.get(key), item, seen) for key, item in new.items()}
        old.clear()
        old.update(merged)
    elif isinstance(old, list):
        old[:] = [_overwritten(*pair, seen) for pair in zip(old, new, strict=False)] + new[len(old) :]
    else:
        return new
    return old
