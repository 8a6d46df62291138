"""Named JSON state in a session. Stored, a document is {name, version, value}, and a change is its JSON Patch."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import jsonpatch
from pydantic import BaseModel, ValidationError

from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.common.redaction import error_text, redact

MAX_BYTES = 1024 * 1024


class Document:
    """A document's name, with its type and its history of shapes. Where one is taken, a plain name serves too.

    Args:
        model: A pydantic model, whose fields all have defaults. Without one, the document is a dict.
        migrations: For each older version, a function from its JSON data to the next version's. They run on read.
    """

    def __init__(
        self,
        name: str,
        model: type[BaseModel] | None = None,
        *,
        version: int = 1,
        migrations: Mapping[int, Callable[[Any], Any]] | None = None,
    ) -> None:
        self.name = checks.text(name, "A document's name")
        if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise InvalidInput(f"The model of the document {name!r} is {checks.brief(model)}: pass a pydantic model.")
        if model is not None and (needed := [n for n, field in model.model_fields.items() if field.is_required()]):
            raise InvalidInput(f"The document {name!r} starts empty, so give {model.__name__}.{needed[0]} a default.")
        self.model = model
        self.version = checks.count(version, f"The version of the document {name!r}")
        self.migrations = dict(migrations or {})
        if missing := [old for old in range(1, version) if not callable(self.migrations.get(old))]:
            raise InvalidInput(f"The document {name!r} has no migration from version {missing[0]}: add one.")

    def __repr__(self) -> str:
        return f"<Document {self.name!r} version {self.version}>"


class WrongShape(Conflict):
    """The stored document is not one that this code can read."""


@dataclass(frozen=True)
class Stored:
    value: Any
    version: int
    revision: int

    @classmethod
    def read(cls, payload: bytes | None, revision: bytes | None) -> "Stored":
        found = codec.decode(payload)
        return cls(found["value"], found["version"], int(revision or 0)) if found else cls({}, 0, 0)


def name_of(document: Document | str) -> str:
    return document.name if isinstance(document, Document) else checks.text(document, "A document's name")


def load(document: Document | str, stored: Stored) -> Any:
    """A copy of the value, in this code's shape. A plain name takes it in whatever shape it has."""
    value = copy.deepcopy(stored.value)
    if isinstance(document, str):
        return value
    if stored.version > document.version:
        raise WrongShape(
            f"The document {document.name!r} is stored in version {stored.version}, and this code knows "
            f"version {document.version}. Deploy the newer code."
        )
    try:
        for version in range(stored.version or document.version, document.version):
            value = document.migrations[version](value)
        return value if document.model is None else document.model.model_validate_json(codec.to_json(value))
    except Exception as error:
        problem = error.errors()[0] if isinstance(error, ValidationError) else None
        why = f"{'.'.join(map(str, problem['loc']))}: {redact(problem['msg'])}" if problem else error_text(error)
        raise WrongShape(
            f"The document {document.name!r} does not fit version {document.version} ({why}). Add or fix a migration."
        ) from None


def to_plain(document: Document | str, value: Any) -> Any:
    what = f"The document {name_of(document)!r}"
    plain = codec.plain_input(value, what, MAX_BYTES, is_document=True)
    if not isinstance(plain, dict):
        raise InvalidInput(f"{what} is {type(value).__name__}: make it a mapping.")
    if isinstance(document, Document):
        try:
            load(document, Stored(plain, document.version, 0))
        except WrongShape as error:
            raise InvalidInput(str(error).removesuffix(" Add or fix a migration.")) from None
    return plain


class DocumentEdit(TypedDict):
    document: str
    """The hash of its name."""
    revision: int
    """The one that the edit was made from."""
    value: bytes
    change: bytes


def edit(document: Document | str, stored: Stored, plain: Any) -> DocumentEdit:
    """The arguments with which a script writes the new value."""
    name, version = name_of(document), document.version if isinstance(document, Document) else stored.version or 1
    return {
        "document": identifiers.opaque(name),
        "revision": stored.revision,
        "value": codec.encode_inline({"name": name, "version": version, "value": plain}),
        "change": codec.encode({"name": name, "version": version, "patch": _difference(stored.value, plain)}),
    }


def patched(value: Any, patch: list[dict[str, Any]]) -> Any:
    return jsonpatch.apply_patch(value, copy.deepcopy(patch))


def _difference(old: Any, new: Any) -> list[dict[str, Any]]:
    """Forks and watchers rebuild a document from its patches, so each is tried before it is trusted."""
    try:
        patch: list[dict[str, Any]] = list(jsonpatch.make_patch(old, new))
        if codec.fingerprint(patched(old, patch)) == codec.fingerprint(new):
            return patch
    except Exception:  # the library fails on some moves within nested lists
        pass
    return [{"op": "replace", "path": "", "value": new}]
