"""Every kind of `output_type`, as each provider's real library describes it, and back to the client."""

import pytest
from jsonschema import Draft202012Validator

from perdure import Agent
from support.output_types import CASES
from support.wires import WIRES, Answer, WireServer

# For these models, the library writes the definitions out in place.
INLINED = [("bedrock", "us.amazon.nova-pro-v1:0"), ("groq", "llama-3.3-70b-versatile")]
SCHEMA_OF = {
    "openai-responses": lambda body: body["tools"][0]["parameters"],
    "anthropic": lambda body: body["tools"][0]["input_schema"],
    "google": lambda body: body["tools"][0]["functionDeclarations"][0]["parameters_json_schema"],
    "bedrock": lambda body: body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"],
}


def nodes(data):
    if isinstance(data, dict):
        yield data
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from nodes(part)


def check_as_a_provider_does(schema):
    Draft202012Validator.check_schema(schema)
    assert schema.get("type") == "object" and schema["properties"], schema
    assert not schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "enum", "not"}, schema
    for node in nodes(schema):
        assert node.get("type") != "array" or "items" in node, schema
        assert "$ref" not in node or node["$ref"] == "#" or node["$ref"].removeprefix("#/$defs/") in schema["$defs"]


@pytest.mark.parametrize(("wire", "name"), [(wire, None) for wire in WIRES] + INLINED)
def test_the_schema_is_one_that_providers_take_and_the_client_gets_the_value(site, wire, name):
    server = site.stack.enter_context(WireServer(wire))
    model = server.model(name)
    site.serve(agents=[Agent(case, model, output_type=kind, max_turns=1) for case, (kind, _, _) in CASES.items()])
    for case, (_, answer, arguments) in CASES.items():
        server.play([Answer(calls=[("final_result", arguments)])])
        assert site.client.submit(case, "go").result(60) == answer, case
        schema = SCHEMA_OF.get(wire, lambda body: body["tools"][0]["function"]["parameters"])(server.requests[-1].body)
        check_as_a_provider_does(schema)
        validator = Draft202012Validator(schema)
        assert validator.is_valid(arguments), (case, schema)
        assert case == "any" or not validator.is_valid({key: [[{"wrong": 1.5}]] for key in arguments}), (case, schema)
