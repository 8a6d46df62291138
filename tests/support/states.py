"""Runs of apps.keepsakes in every state, and how to bring each to its end."""

from apps.keepsakes import MONTH
from support import eventually, ledger

TEXT = "Keepsake-7f3a"
RESTING = {
    "nap": "waiting", "saga": "waiting", "brood": "waiting", "ask": "waiting",
    "stumble": "parked", "waver": "uncertain", "refuse": "failed",
}  # fmt: skip


def make(site, **options):
    """Each run's id by its session's name. A worker must be running."""
    client, input = site.client, {"text": TEXT}
    options |= {"metadata": input}
    runs = {"chat": client.submit("scribe", TEXT, session="chat", key="chat", **options)}
    runs |= {task: client.enqueue(task, input, session=task, key=task, **options) for task in RESTING}
    runs["delayed"] = client.enqueue("ask", input, session="delayed", delay=MONTH, **options)
    runs["behind"] = client.submit("scribe", TEXT, session="nap", **options)
    runs["queued"] = client.submit("scribe", TEXT, session="queued", queue="later", **options)
    runs["cancelled"] = client.enqueue("pay", input, session="cancelled", delay=MONTH, **options)
    runs["cancelled"].cancel(by=TEXT, reason=TEXT)
    for name, status in (RESTING | {"chat": "done"}).items():
        site.reaches(runs[name], status)
    eventually(lambda: "the signal" in runs["saga"].info().waits_for and ledger.count("before the nap") == 3)
    runs["nap"].signal("unheard", TEXT * 5000, key="once")
    client.session("chat").append(TEXT)
    client.session("chat").fork("fork")
    site.skip(0)
    return {name: run.id for name, run in runs.items()}


def finish(site, ids):
    """A worker must be serving the queues default and later."""
    client, run = site.client, lambda name: site.client.run(ids[name])
    assert (
        client.submit("scribe", TEXT, session="chat", key="chat", principal=run("chat").info().principal).id
        == ids["chat"]
    )
    ledger.open_gate("fixed")
    run("refuse").retry()
    assert site.admin.retry_parked(all=True) == [ids["stumble"]]
    site.admin.resolve(site.admin.uncertain()[0].id, "not_done")
    run("saga").signal(TEXT, TEXT)

    def all_ended():
        site.skip_time(MONTH)
        for request in client.approvals():
            client.approve(request.id)
        return not client.pending()

    eventually(all_ended)
    results = dict.fromkeys([*RESTING, "delayed"], TEXT) | {"brood": [TEXT] * 3}
    results |= dict.fromkeys(["chat", "behind", "queued"], f"noted {TEXT}")
    assert {name: run(name).result(0) for name in results} == results
    assert run("cancelled").status() == "cancelled"
    for session in ("chat", "fork"):
        client.submit("scribe", TEXT, session=session).result(40)
        assert client.session(session).doc("notes") == {TEXT: 2}
        assert [message.role for message in client.session(session).messages()].count("assistant") == 5
    assert client.enqueue("pay", {"text": TEXT}).result(40) == f"paid {TEXT}"
