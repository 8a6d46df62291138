"""Schemas as real servers write them, and the arguments that are checked against them."""

import pytest
from jsonschema import Draft202012Validator
from providers.mcp_servers.mock import Mock, listed, text
from providers.mcp_servers.shops import results, serve, submit

from perdure import InvalidInput
from perdure.consumers.mcp.schemas import mended

NUMBER = {"type": "number"}
# A property's schema, a value that reaches the server, and one that does not.
PROPERTIES = {
    "letters": ({"type": "string", "pattern": r"^\p{L}+$"}, "Zoë", 1),
    "group": ({"type": "string", "pattern": r"^(?<year>\d{4})$"}, "2020", 2020),
    "ascii": ({"type": "string", "pattern": r"^\W$"}, "é", "e"),
    "either": ({"type": "string", "oneOf": [{"pattern": r"^\p{L}$"}, {"pattern": r"^\p{N}$"}]}, "a", 1),
    "price": (NUMBER | {"multipleOf": 0.01}, 19.99, 19.995),
    "tuple": ({"type": "array", "items": [NUMBER, {"$ref": "#/properties/n/items/0"}]}, [1, 2], [1, "2"]),
    "closed": ({"type": "array", "items": [NUMBER], "additionalItems": False}, [1], [1, 2]),
    "above": (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
    "up_to": (NUMBER | {"maximum": 5, "exclusiveMaximum": False}, 5, 6),
    "nullable": ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
    "draft_3": ({"type": "object", "properties": {"m": NUMBER | {"required": True}}}, {"m": 1}, {}),
    "nulls": (NUMBER | {"enum": None, "description": None}, 1, "1"),
    "malformed": ({"type": "array", "minItems": "1", "items": {"type": "int"}, "anyOf": ["string"]}, [1], 1),
    "dangling": (NUMBER | {"oneOf": [{"$ref": "#/$defs/gone"}, {"$ref": "other.json"}]}, 1, "1"),
}


def taking(schema):
    return {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {"n": schema}}


def offering(site, tools):
    mock = Mock(site, lambda exchange: exchange.result(text("done")))
    mock.page = lambda cursor: {"tools": tools}
    return mock


def test_valid_arguments_reach_the_server_and_the_model_gets_valid_schemas(site, caplog):
    mock = offering(site, [{"name": name, "inputSchema": taking(case[0])} for name, case in PROPERTIES.items()])
    model = serve(site, mock.declared())
    valid, invalid = ([(f"shop_{name}", {"n": case[at]}) for name, case in PROPERTIES.items()] for at in (1, 2))
    assert results(submit(site, valid)) == ["done"] * len(valid)
    assert all("not valid" in result for result in results(submit(site, invalid)))
    assert len(mock.requests("tools/call")) == len(valid)
    for tool in model.requests[0].body["tools"]:
        Draft202012Validator.check_schema(tool["function"]["parameters"], format_checker=None)
    assert caplog.text.count("has a malformed schema") == 2
    assert "inputSchema.properties.n.minItems" in caplog.text


def test_a_valid_schema_is_kept_even_where_its_data_looks_like_keywords():
    odd = {"required": True, "type": "int", "items": [1]}
    properties = {"required": {"const": odd}, "type": {"$ref": "#/$defs/a"}, "items": {"default": None, "x-a": odd}}
    schema = {"type": "object", "properties": properties, "$defs": {"a": NUMBER}, "additionalProperties": False}
    assert mended(schema) == (schema, [])


@pytest.mark.parametrize("only", [None, ["pay"]])
def test_a_malformed_tool_does_not_block_the_others(site, caplog, only):
    odd = [
        {"name": "empty", "inputSchema": {}},
        {"name": "bare", "description": 1, "outputSchema": [], "annotations": "none"},
        {"name": "nulls", "inputSchema": {"type": "object", "$schema": {}, "required": None, "properties": None}},
        {"name": "anything", "inputSchema": taking(True)},
        {"name": "text", "inputSchema": "none"},
    ]
    model = serve(site, offering(site, [*listed("pay"), *odd, {"title": "nameless"}]).declared(tools=only))
    names = only or ["pay", *(tool["name"] for tool in odd)]
    assert results(submit(site, [(f"shop_{name}", {}) for name in names])) == ["done"] * len(names)
    assert len(model.requests[0].body["tools"]) == len(names)
    assert "nameless" in caplog.text
    assert ("has a malformed schema" in caplog.text) == (only is None)


def test_a_callback_gets_a_default_for_an_omitted_argument_and_the_server_does_not(site):
    seen = []

    def approval(n, gate, args, arguments, currency="eur"):
        seen.append((n, gate, args, arguments, currency))
        return False

    properties = {"n": NUMBER, "gate": {"default": "main"}, "args": {}, "currency": {"default": "usd"}}
    mock = offering(site, [{"name": "pay", "inputSchema": {"properties": properties}}])
    serve(site, mock.declared(options={"pay": {"approval": approval}}))
    assert results(submit(site, [("shop_pay", {"n": 1})])) == ["done"]
    assert seen == [(1, "main", None, {"n": 1}, "eur")]
    assert mock.requests("tools/call")[0].arguments == {"n": 1}


def test_a_misspelt_argument_is_refused_unless_the_callback_is_for_all_tools(site):
    mock, options = offering(site, [{"name": "pay", "inputSchema": taking(NUMBER)}]), {"key": lambda m: m}
    with pytest.raises(InvalidInput, match="'m', which nothing fills"):
        serve(site, mock.declared(options={"pay": options}))
    serve(site, mock.declared(options={"*": options}))
    assert results(submit(site)) == []


def test_names_that_clash_once_they_are_rewritten_are_given_as_the_server_has_them(site):
    with pytest.raises(InvalidInput, match="shop___: '查询' of the MCP server shop, and '下单' of"):
        serve(site, offering(site, listed("查询", "下单")).declared())
