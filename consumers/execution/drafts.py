"""The documents that one attempt may write, and the edits that it would commit."""

from collections.abc import Mapping
from typing import Any

from perdure.consumers.errors import Transient
from perdure.state.common import codec
from perdure.state.model import documents
from perdure.state.model.documents import Document, WrongShape
from perdure.state.model.leases import Lease


class Drafts:
    def __init__(self, lease: Lease, writable: Mapping[str, Document | str]) -> None:
        """The documents are loaded now, so that one with the wrong shape stops the tool before it acts."""
        self._lease = lease
        self._writable = writable
        self.values = {name: self._load(document) for name, document in writable.items()}
        self._before = {name: codec.fingerprint(codec.plain_result(value)[0]) for name, value in self.values.items()}

    def edits(self) -> list[documents.DocumentEdit] | None:
        found = []
        for name, document in self._writable.items():
            plain = documents.to_plain(document, self.values[name])
            if codec.fingerprint(plain) != self._before[name]:
                found.append(documents.edit(document, self._lease.document(name), plain))
        return found or None

    def _load(self, document: Document | str) -> Any:
        try:
            return documents.load(document, self._lease.document(documents.name_of(document)))
        except WrongShape as error:
            raise Transient(str(error)) from None  # a worker with newer code may take the next attempt
