"""Rewrite a server's schema in JSON Schema 2020-12. One malformed tool would fail every request to a model."""

import re
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_ONE_SCHEMA = (
    "additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then", "unevaluatedItems",
    "unevaluatedProperties",
)  # fmt: skip
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAPS = ("$defs", "definitions", "dependentSchemas", "patternProperties", "properties")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_ONE_SCHEMA, (dict, bool)),
    **dict.fromkeys((*_SCHEMA_LISTS, "enum", "examples", "required"), (list,)),
    **dict.fromkeys(_SCHEMA_MAPS, (dict,)),
    **dict.fromkeys((*_BOUNDS, *_BOUNDS.values(), *_COUNTS, "multipleOf"), (int, float)),
    **dict.fromkeys(("$ref", "description", "format", "pattern", "title"), (str,)),
    "type": (str, list),
    "uniqueItems": (bool,),
}


def mended(given: Any) -> tuple[Schema, list[str]]:
    """The schema, and the places of the parts that had to be left out."""
    mender = _Mender(given)
    schema = mender.mend({} if given is None else given, "inputSchema")
    if schema.get("type", "object") != "object":
        mender.left_out.append("inputSchema.type")
    return schema | {"type": "object"}, mender.left_out


class _Mender:
    def __init__(self, root: Any) -> None:
        self._root, self.left_out = root, list[str]()

    def mend(self, node: Any, place: str) -> Schema:
        if not isinstance(node, dict):
            if not isinstance(node, bool):
                self.left_out.append(place)
            return {"not": {}} if node is False else {}
        schema: Schema = {}
        for keyword, value in _modernized(node).items():
            at = f"{place}.{keyword}"
            if not self._is_valid(keyword, value):
                if value is not None:
                    self.left_out.append(at)
            elif keyword in _SCHEMA_MAPS:
                schema[keyword] = {name: self.mend(each, f"{at}.{name}") for name, each in value.items()}
            elif keyword in _SCHEMA_LISTS:
                schema[keyword] = [self.mend(each, f"{at}.{number}") for number, each in enumerate(value)]
            elif keyword in _ONE_SCHEMA and isinstance(value, dict):
                schema[keyword] = self.mend(value, at)
            elif keyword == "$ref":
                schema[keyword] = re.sub(r"/items(?=/\d)", "/prefixItems", value)
            else:
                schema[keyword] = value
        return schema

    def _is_valid(self, keyword: str, value: Any) -> bool:
        if keyword in _KINDS and type(value) not in _KINDS[keyword]:
            return False
        if keyword == "type":
            return bool(value) and all(each in _TYPES for each in (value if isinstance(value, list) else [value]))
        if keyword == "required":
            return all(isinstance(each, str) for each in value)
        if keyword == "$ref":
            return _resolves(value, self._root)
        return keyword not in _COUNTS or value % 1 == 0


def _resolves(reference: str, node: Any) -> bool:
    """Nothing is fetched, so only a reference within the schema can."""
    for part in unquote(reference).split("/")[1:]:
        try:
            node = node[int(part) if isinstance(node, list) else part.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return False
    return reference.startswith("#")


def _modernized(node: Schema) -> Schema:
    """Servers use the forms of older drafts and of OpenAPI 3.0, whichever draft they name."""
    node = {keyword: value for keyword, value in node.items() if keyword != "$schema"}
    if isinstance(node.get("required"), bool):
        del node["required"]
    if isinstance(properties := node.get("properties"), dict):
        marked = [name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True]
        if marked and isinstance(required := node.get("required") or [], list):
            node["required"] = required + [name for name in marked if name not in required]
    for exclusive, bound in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool):
            node[exclusive] = node.pop(bound, None) if node[exclusive] else None
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    return node
