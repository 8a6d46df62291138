"""A client of a `perdure serve` process, and Prometheus's text as numbers."""

import json
import re

import httpx2
from prometheus_client.parser import text_string_to_metric_families


class Api(httpx2.Client):
    def __init__(self, command):
        self.command = command.wait_for_log("The server is ready")
        self.port = int(re.search(r"ready on http://\S+:(\d+)", command.err)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(base_url=self.url, timeout=40)

    def ask(self, method, path, body=None, *, status=200, token=None, headers=(), **params):
        """The reply's JSON. Its status must be the one expected."""
        headers = {"Content-Type": "application/json", **dict(headers)}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        content = None if body is None else json.dumps(body)
        response = self.request(method, path, content=content, headers=headers, params=params)
        assert response.status_code == status, response.text
        return response.json()

    def submit(self, status=201, token=None, key=None, **body):
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.ask("POST", "/v1/runs", body, status=status, token=token, headers=headers)

    def every(self, path, **options):
        items, cursor = [], {}
        while True:
            page = self.ask("GET", path, **options, **cursor)
            items += page["items"]
            if page["cursor"] is None:
                return items
            cursor = {"cursor": page["cursor"]}

    def metrics(self):
        return samples(self.get("/metrics").raise_for_status().text)


def server_sent(response):
    fields = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield fields
            fields = {}


def samples(text):
    """By name without the prefix, followed by the labels' values in the order of their names."""
    return {
        " ".join(
            [sample.name.removeprefix("perdure_"), *filter(None, dict(sorted(sample.labels.items())).values())]
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(port):
    return samples(httpx2.get(f"http://127.0.0.1:{port}/metrics").text)
