"""A wrapped program whose model key depends on the run."""

import json
import logging

import pytest

from perdure import RunFailed
from perdure.harnesses import ClaudeCode
from support import eventually
from support.stores import everything
from support.wires import Answer, HttpError, WireServer


def test_each_tenant_has_its_own_key_and_its_own_rate_limit_and_nothing_shows_the_key(site, caplog):
    caplog.set_level(logging.DEBUG, "perdure")
    search = (
        "cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n' | grep 's3cr3[t]'; grep -rs 's3cr3[t]' ~; echo looked"
    )

    async def key_of(ctx):
        return f"s3cr3t-of-{ctx.tenant}\n"

    def script(request):
        if (key := request.headers["x-api-key"]) == "s3cr3t-of-busy":
            return HttpError(429, f"Slow down, {key}.", headers={"retry-after": "600"})
        if key == "s3cr3t-of-revoked":
            return HttpError(401, f"{key} is revoked.")
        if "tool_result" in json.dumps(request.body["messages"]):
            return "Done."
        return Answer(calls=[("Bash", {"command": search})])

    def submit(tenant):
        return site.client.submit("coder", "Go.", tenant=tenant)

    provider = site.stack.enter_context(WireServer("anthropic", script))
    site.serve(agents=[ClaudeCode("coder", base_url=provider.url, api_key=key_of)])
    runs = [submit("busy")]
    eventually(lambda: site.events(runs[0], "aborted"))
    runs += [held := submit("busy"), calm := submit("calm"), revoked := submit("revoked")]
    assert calm.result(60) == "Done."
    with pytest.raises(RunFailed, match=r"\*\*\* is revoked"):
        revoked.result(60)
    eventually(lambda: "its model's 429" in (held.info().waits_for or ""))

    used = sorted(request.headers["x-api-key"].removeprefix("s3cr3t-of-") for request in provider.requests)
    assert used == ["busy", "calm", "calm", "revoked"]
    sent = "".join(request.raw.decode() for request in provider.requests)
    stored = repr((everything(site.raw), [(site.events(run), run.info()) for run in runs]))
    assert ('"content": "looked"' in sent, "s3cr3t" in sent + stored + caplog.text) == (True, False)
