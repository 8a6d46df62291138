"""schemathesis, against a server with runs in every state."""

import json
import sys
from pathlib import Path

import pytest

from support import eventually, programs

SECRET = "a-secret-for-this-test"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.timeout(400)
def test_no_request_gets_a_500_and_replies_fit_the_schema(site):
    worker = site.worker(app="desk")
    api = site.api(PERDURE_TOKEN=SECRET)
    done = site.client.submit("parrot", "hi", session="s")
    runs = [done, *(site.client.enqueue(task) for task in ("flaky", "doubtful", "listen", "fail"))]
    site.client.enqueue("wire", {"cents": 1})
    eventually(lambda: (now := site.admin.status()).parked and now.uncertain and now.approvals)
    done.result(40)
    worker.kill()

    # Random ids would get nothing but 404, and a stream or a wait would never end.
    known = {
        "runs": ("path.run_id", [run.id for run in runs]),
        "steps": ("path.id", [site.client.approvals()[0].id, site.admin.uncertain()[0].id]),
        "sessions": ("path.session_id", ["s"]),
        "queues": ("path.name", ["default"]),
        "tasks": ("body.task", ["note"]),
    }
    settings = [f"[dictionaries.{name}]\nvalues = {json.dumps(values)}" for name, (_, values) in known.items()]
    settings += ["[parameters]", '"query.follow" = false', '"query.wait" = 0']
    settings += [f'"{where}" = {{ dictionary = "{name}", probability = 0.6 }}' for name, (where, _) in known.items()]
    Path("schemathesis.toml").write_text("\n".join(settings))
    report = programs.run(
        Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json",
        "--header", f"Authorization: Bearer {SECRET}", "--checks", CHECKS, "--max-examples", "40", "--seed", "1",
        "--phases", "examples,coverage,fuzzing",
    )  # fmt: skip
    print(report)
    assert "Traceback" not in api.command.err
    assert len(site.admin.actions()) > 2, "the requests reached no stored run"
