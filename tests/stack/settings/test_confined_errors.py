"""What a confined token is told when other work is in its way."""

from pathlib import Path

from perdure import tool
from perdure.ops.server import tokens
from support import ledger

FILE = Path("tokens.toml")


@tool(key=lambda: "one for all")
async def exclusive():
    await ledger.await_gate()


def test_conflicts_and_waits_name_no_run_out_of_reach(site):
    ann, notes = tokens.add(FILE, "ann", "operate", "ann", []), tokens.add(FILE, "notes", "operate", None, ["note"])
    everything = tokens.add(FILE, "all", "operate", None, [])
    api = site.api("--tokens", FILE)
    site.serve(tasks=[exclusive])
    bobs = site.client.enqueue("exclusive", principal="bob", key="k")
    site.reaches(bobs, "running")
    anns = site.client.enqueue("exclusive", principal="ann")
    assert bobs.id in site.reaches(anns, "waiting").waits_for
    site.client.enqueue("exclusive", principal="bob", session="s")
    lined_up = site.client.enqueue("note", session="s")

    def told(token, run):
        path = f"/v1/runs/{run.id}"
        retry = api.ask("POST", f"{path}/retry", status=409, token=token)["error"]
        return retry["message"], str(api.ask("GET", path, token=token)), str(api.every("/v1/runs", token=token))

    for text in told(ann, anns):
        assert (bobs.id in text, anns.id in text, "same business key" in text) == (False, True, True)
    assert all(bobs.id in text for text in told(everything, anns))
    assert not any(lined_up.info().behind in text for text in told(notes, lined_up))
    assert bobs.id not in api.submit(409, notes, "k", task="note")["error"]["message"]
    assert bobs.id in api.submit(409, everything, "k", task="note")["error"]["message"]
    own = api.submit(token=ann, key="k", task="note")["id"]
    assert own in api.submit(409, ann, "k", task="other")["error"]["message"]
    lined_up.cancel()
    ledger.open_gate()


def test_damage_in_anothers_session_looks_like_no_session(site):
    ann, everything = tokens.add(FILE, "ann", "read", "ann", []), tokens.add(FILE, "all", "read", None, [])
    api = site.api("--tokens", FILE)
    site.client.enqueue("note", session="s", principal="bob")
    (journal,) = site.raw.keys(site.key("journal", "*"))
    site.raw.rename(journal, "kept")
    site.raw.set(journal, "not a stream")
    api.ask("GET", "/v1/sessions/s/messages", status=502, token=everything)
    api.ask("GET", "/v1/sessions/s/messages", status=404, token=ann)
    site.raw.rename("kept", journal)
