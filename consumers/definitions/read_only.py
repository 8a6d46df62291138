"""A document for code that has not declared that it writes the document."""

from typing import Any, NoReturn

from perdure.state.common.errors import InvalidInput
from perdure.state.model import documents
from perdure.state.model.documents import Document
from perdure.state.model.leases import Lease


def read_only(lease: Lease, document: Document | str) -> Any:
    """An edit that would be lost must not pass in silence. A pydantic model is given as a plain copy."""
    name = documents.name_of(document)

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

    return freeze(documents.load(document, lease.document(name)))
