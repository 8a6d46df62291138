"""The documents as one attempt sees them, and the edits that it would commit."""

from collections.abc import Mapping
from typing import Any, NoReturn

from perdure.consumers.errors import Transient
from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput
from perdure.state.model import documents
from perdure.state.model.documents import Document, WrongShape
from perdure.state.model.leases import Lease


class Drafts:
    def __init__(self, lease: Lease, writable: Mapping[str, Document | str]) -> None:
        """The writable ones are loaded now, so that one which does not fit stops a tool before it acts."""
        self._lease = lease
        self._writable = writable
        self._values = {name: self._load(document) for name, document in writable.items()}
        self._before = {name: codec.fingerprint(codec.plain_result(value)[0]) for name, value in self._values.items()}

    def get(self, document: Document | str) -> Any:
        name = documents.name_of(document)
        if name in self._values:
            return self._values[name]
        return _frozen(self._load(document), name)

    def edits(self) -> list[dict[str, Any]] | None:
        found = []
        for name, document in self._writable.items():
            plain = documents.to_plain(document, self._values[name])
            if codec.fingerprint(plain) != self._before[name]:
                found.append(documents.edit(document, self._lease.document(name), plain))
        return found or None

    def _load(self, document: Document | str) -> Any:
        try:
            return documents.load(document, self._lease.document(documents.name_of(document)))
        except WrongShape as error:
            if documents.name_of(document) in self._writable:
                raise Transient(str(error)) from None  # a worker with newer code may take the next attempt
            raise


def _frozen(value: Any, name: str) -> Any:
    """An edit that would be lost must not pass in silence. A pydantic model is given as a plain copy."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise InvalidInput(f"The document {name!r} is read-only here. Declare it with @tool(docs=[{name!r}]).")

    changing = (
        "__setitem__ __delitem__ __iadd__ __ior__ append clear extend insert pop popitem remove setdefault sort update"
    )
    methods = dict.fromkeys(changing.split(), refuse)
    kinds: dict[type, Any] = {kind: type(f"read-only {kind.__name__}", (kind,), methods) for kind in (dict, list)}

    def freeze(item: Any) -> Any:
        if type(item) is dict:
            return kinds[dict]({key: freeze(each) for key, each in item.items()})
        return kinds[list](map(freeze, item)) if type(item) is list else item

    return freeze(value)
