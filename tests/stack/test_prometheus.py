"""The alert rules and the Grafana file, against a real Prometheus."""

import json
import re

import httpx2
import yaml

from support import eventually, ledger, programs
from support.server import free_port

MONITORING = programs.ROOT / "ops/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


def test_each_rule_has_a_unit_test_that_passes_and_an_entry_in_the_runbook():
    programs.run("promtool", "test", "rules", MONITORING / "alerts_test.yml")
    groups = yaml.safe_load((MONITORING / "alerts_test.yml").read_text())["tests"]
    tested = {(case["alertname"], "exp_alerts" in case) for group in groups for case in group["alert_rule_test"]}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
    for rule in RULES:
        path, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        headings = re.findall(r"^## (.*)", (programs.ROOT / path).read_text(), re.MULTILINE)
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_a_parked_job_fires_its_alert_and_every_query_has_data(site, tmp_path):
    workers_port, port = free_port(), free_port()
    site.worker("--metrics-port", workers_port, app="desk")
    api = site.api()
    site.raw.config_set("maxmemory", 10**9)
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [
            {
                "job_name": "perdure",
                "static_configs": [{"targets": [f"127.0.0.1:{p}" for p in (api.port, workers_port)]}],
            }
        ],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    programs.start(site.stack, ["prometheus", *flags], tmp_path / "prometheus.log")

    def query(expression):
        try:
            response = httpx2.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
        except httpx2.ConnectError:
            return []
        return [] if response.status_code == 503 else response.raise_for_status().json()["data"]["result"]

    def firing():
        return {alert["metric"]["alertname"] for alert in query('ALERTS{alertstate="firing"}')}

    eventually(lambda: query("sum(up) == 2"))
    assert firing() == set()
    site.client.submit("parrot", "hi").result(40)
    site.client.enqueue("flaky")
    assert eventually(firing) == {"PerdureStepsParked"}

    panels = json.loads((MONITORING / "grafana/dashboards/perdure.json").read_text())["panels"]
    expressions = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    # A rule with a misspelt name would pass its unit test, and never fire.
    expressions += [name for rule in RULES for name in re.findall(r"perdure_\w+", rule["expr"])]
    for expression in expressions:
        eventually(lambda: query(expression), expression)  # noqa: B023
    for url in (f"{api.url}/metrics", f"http://127.0.0.1:{workers_port}/metrics"):
        programs.run("promtool", "check", "metrics", input=httpx2.get(url).text)

    ledger.open_gate("fixed")
    site.admin.retry_parked(all=True)
    eventually(lambda: not firing())
