"""What `perdure serve` and a worker's metrics port offer."""

import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from releases.surface import Surface

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url, token=None):
    """The status and the text."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with _opener.open(request, timeout=40) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def read_metrics(source, text):
    surface = Surface()
    for family in text_string_to_metric_families(text):
        if not family.name.endswith("_created"):  # the library's own
            surface.offer("metric", f"{source} {family.name}", family.type)
            # One more label would split each series, so the set must stay the same.
            for sample in family.samples:
                surface.offer("labels", f"{source} {sample.name}", sorted(sample.labels))
    return surface


def read_replies(base, token, ids):
    """Real replies, since the schema says little of some of them."""
    surface = Surface()
    paths = [
        "/v1/status", "/v1/queues", "/v1/queues/default", "/v1/workers", "/v1/actions", "/v1/approvals",
        "/v1/uncertain", "/v1/parked", "/v1/parked/groups", "/v1/runs?status=failed", "/v1/runs/{done}",
        "/v1/runs/{parked}", "/v1/runs/{done}/journal", "/v1/sessions/chat/messages", "/v1/sessions/chat/documents",
        "/v1/sessions/chat/usage", "/v1/sessions/chat/events?follow=false", "/v1/runs/{done}/events", "/healthz",
    ]  # fmt: skip
    cases = [(path, path, token, 200) for path in paths]
    cases += [("with no token", "/v1/status", None, 401), ("of no run", f"/v1/runs/run_{'0' * 20}", token, 404)]
    for name, path, secret, expected in cases:
        status, text = get(base + path.format(**ids), secret)
        assert status == expected, (path, status, text)
        surface.offer("reply", name)
        if "/events" in path:
            for event in (json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")):
                surface.offer_json("reply", f"{name} ({event.get('type')})", event)
        elif text.startswith("{"):
            surface.offer_json("reply", f"{name} ", json.loads(text))
    return surface


def read_openapi(document):
    surface = Surface()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route, schemas = f"{method.upper()} {path}", _Schemas(surface, document)
            surface.offer("route", route, operation.get("operationId"))
            parameters = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
            for name, parameter in parameters.items():
                schemas.read("route parameter", f"{route} {name}", parameter["schema"])
            body = operation.get("requestBody", {})
            required = [name for name, each in parameters.items() if each.get("required")]
            surface.demand("route parameter", route, required + ["a body"] * body.get("required", False))
            for media, content in body.get("content", {}).items():
                schemas.read("body field", f"{route} {media} ", content.get("schema", {}))
            for status, response in operation["responses"].items():
                surface.offer("response field", f"{route} {status}")
                for media, content in response.get("content", {}).items():
                    schemas.read("response field", f"{route} {status} {media} ", content.get("schema", {}))
    return surface


class _Schemas:
    """References are followed, since a schema's name is that of a private class."""

    def __init__(self, surface, document):
        self.surface, self.named = surface, document["components"]["schemas"]

    def read(self, kind, path, schema, within=()):
        offer = self.surface.offer
        offer(kind, path)
        if "default" in schema:
            offer(kind, f"{path} default", schema["default"])
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in within:
            self.read(kind, path, self.named[name], (*within, name))
        for each in schema.get("anyOf", []) + schema.get("oneOf", []) + schema.get("allOf", []):
            self.read(kind, path, each, within)
        if "type" in schema:
            offer(kind, f"{path} may be {schema['type']}")
        for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
            offer(kind, f"{path} may be {value!r}")
        for name, each in schema.get("properties", {}).items():
            self.read(kind, f"{path}.{name}", each, within)
        for part in ("items", "additionalProperties"):
            if isinstance(schema.get(part), dict):
                self.read(kind, f"{path}[]", schema[part], within)
        if kind == "response field":
            for name in schema.get("required", ()):
                offer(kind, f"{path}.{name} is always there")
        elif "properties" in schema:
            self.surface.demand(kind, path, schema.get("required", ()))
