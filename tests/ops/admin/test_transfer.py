"""Export, import, and files of inputs."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from apps import effects, keepsakes
from perdure import Conflict, Context, InvalidInput, NotFound, StoreFull, tool
from support import eventually, ledger, states
from support.states import TEXT
from support.stores import everything


def exported(site, **choice):
    site.admin.export(file := io.BytesIO(), **choice or {"all": True})
    return file.getvalue()


def stored(site):
    return {key: content for key, content in everything(site.raw).items() if not key.endswith(":meta")}


def as_an_editor_saves_it(data):
    return b"\xef\xbb\xbf" + data.replace(b"\n", b"  \r\n\r\n")


def test_runs_in_every_state_go_on_at_another_server(archive, site, elsewhere):
    worker = site.run_app(keepsakes.app)
    ids = states.make(site)
    worker.close()
    site.admin.archive(idle=0)
    before = everything(site.raw)
    assert "their effects happen twice" in site.cli("export", "--all", "-o", "all.jsonl").err
    assert (everything(site.raw), Path("all.jsonl").stat().st_mode & 0o777) == (before, 0o600)

    Path("all.jsonl").write_bytes(as_an_editor_saves_it(Path("all.jsonl").read_bytes()))
    assert elsewhere.cli("import", "all.jsonl", "--json").json() == {
        "sessions": 12,
        "runs": 16,
        "unfinished_runs": 11,
        "skipped": 0,
    }
    assert [(run.id, run.status) for run in elsewhere.client.runs().runs] == [
        (run.id, run.status) for run in site.client.runs().runs
    ]
    assert elsewhere.admin.journal(ids["chat"]) == site.admin.journal(ids["chat"])
    assert (elsewhere.admin.doctor().problems, elsewhere.admin.import_("all.jsonl").skipped) == ([], 12)
    elsewhere.run_app(keepsakes.app, queues=["default", "later"])
    states.finish(elsewhere, ids)
    assert (ledger.count("pay"), ledger.count("before the nap")) == (1, 4)


def test_an_effect_in_flight_is_uncertain_there_and_a_safe_step_runs_again(site, elsewhere):
    worker = site.worker(app="keepsakes")
    never, safe = (site.client.enqueue(task, {"text": "t"}, principal="ann") for task in ("linger", "dawdle"))
    site.client.enqueue("ask", {"text": "not hers"}, principal="bob")
    eventually(lambda: ledger.count("linger") == 2)
    data = site.cli("export", "--principal", "ann").out.encode()
    worker.kill()
    ledger.open_gate()

    assert (elsewhere.admin.import_(io.BytesIO(data)).runs, b"not hers" in data) == (2, False)
    elsewhere.run_app(keepsakes.app)
    assert elsewhere.client.run(safe.id).result(40) == "t"
    (call,) = elsewhere.admin.uncertain()
    assert (call.run_id, "exported" in call.error, call.output, ledger.count("linger")) == (never.id, True, "t", 3)


def test_a_nested_effect_in_flight_waits_out_its_deadline_before_it_is_made_again(site, elsewhere):
    @tool(replay="safe")
    async def outer(ctx: Context):
        return await ctx.step("charge", lambda: effects.charge(ctx, "go"), reconcile=lambda: effects.find_charge(ctx))

    site.serve(tasks=[outer])
    run = site.client.enqueue("outer", session="s")
    eventually(ledger.count)
    elsewhere.admin.import_(io.BytesIO(exported(site, session="s")))
    elsewhere.serve(tasks=[outer])
    elsewhere.skip(100)
    assert (ledger.count("checked") > 0, ledger.count("entered")) == (True, 1)
    ledger.open_gate()
    run.result(40)
    elsewhere.skip(30)
    assert (elsewhere.client.run(run.id).result(40), ledger.count("charge")) == ("found", 1)


def test_odd_values_and_unknown_fields_come_back_the_same(site, elsewhere):
    odd = {"text": "\ud800 \x00 \u2028 é", "big": 2**80, "nan": float("inf"), "empty": [[], {}], "none": None}
    run = site.client.enqueue("t", odd, session="\ud800")
    lines = [json.loads(line) for line in exported(site).splitlines()]
    for line in lines:
        for part in (line.get("event"), line.get("record"), *line.get("steps", ())):
            (part or {}).update(from_the_future={"kept": 1})
    elsewhere.admin.import_(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))
    assert elsewhere.admin.journal(run.id)[0].data == odd
    assert exported(elsewhere, session="\ud800").count(b"from_the_future") == 3


def _without(kind):
    return lambda lines: lines.pop(next(number for number, line in enumerate(lines) if f'"type":"{kind}"' in line))


def _changed(number, old, new):
    return lambda lines: lines.__setitem__(number - 1, lines[number - 1].replace(old, new, 1))


def test_a_bad_file_names_its_line_and_changes_nothing(site, elsewhere):
    site.run_app(keepsakes.app)
    for session in "ab":
        site.client.submit("scribe", "hi", session=session).result(40)
    good = exported(site).decode().splitlines()
    second = 3 + json.loads(good[1])["lines"]
    for damage, message in [
        (list.clear, "Line 1: the file is empty"),
        (list.pop, f"Line {len(good) - 1}: the file ends here"),
        (_without("perdure-export"), "Line 1: this is not the start"),
        (_changed(1, '"format":1', '"format":2'), "Line 1: its format is 2.*Upgrade"),
        (_changed(second + 2, "{", ""), f"Line {second + 2}: it is not JSON"),
        (_changed(second + 1, '"run":"run_', '"run":"walk_'), f"Line {second + 1}: run: String should match"),
        (_changed(second + 2, '"attempt":1', '"attempt":7'), f"Line {second + 2}: this entry starts attempt 7"),
        (_changed(second + 2, '"id":"1', '"id":"'), f"Line {second + 2}: this entry is not later"),
        (
            _changed(len(good) - 1, '"key":"about:', '"key":"meta:'),
            f"Line {len(good) - 1}: the key 'meta:.* is not one of",
        ),
        (_changed(3, '"data":"hi"', '"data":' + "[" * 100_000), "Line 3: it is nested too deeply"),
        (_without("document"), "Line 2: this session should have"),
        (_without("session"), "Line 2: the line of its session is missing"),
        (lambda lines: lines.__delitem__(slice(1, second - 1)), "the export had 2 sessions, and this file has 1"),
        (lambda lines: lines.extend(good), f"Line {len(good) + 1}: a second export"),
    ]:
        damage(lines := list(good))
        with pytest.raises(InvalidInput, match=message):
            elsewhere.admin.import_(io.BytesIO("\n".join(lines).encode()))
    Path("wide.jsonl").write_text("\n".join(good), "utf-16")
    assert "Line 1: it is not UTF-8" in elsewhere.cli("import", "wide.jsonl", code=1).err
    assert "cannot be read" in elsewhere.cli("import", "missing.jsonl", code=1).err
    assert everything(elsewhere.raw) == {}

    elsewhere.client.session(json.loads(good[second - 1])["name"]).append("taken")
    before = everything(elsewhere.raw)
    with pytest.raises(Conflict, match=f"Line {second}: this session exists here"):
        elsewhere.admin.import_(io.BytesIO("\n".join(good).encode()))
    assert everything(elsewhere.raw) == before


def test_an_import_that_fills_redis_is_taken_back(site, elsewhere):
    for number in range(60):
        site.client.session(str(number)).append("x" * 200_000)
    elsewhere.raw.config_set("maxmemory", elsewhere.raw.info("memory")["used_memory"] + 7_000_000)
    with pytest.raises(StoreFull):
        elsewhere.admin.import_(io.BytesIO(exported(site)))
    assert stored(elsewhere) == {}


@pytest.mark.slow
def test_an_import_is_killed_at_every_point_and_finished_by_the_next(site, elsewhere):
    worker = site.run_app(keepsakes.app)
    run = site.client.enqueue("brood", {"text": TEXT}, session="s")
    eventually(lambda: ledger.count() == 2)
    site.skip(0)
    worker.close()
    site.admin.export("s.jsonl", session="s")
    for _ in elsewhere.killed_at_every_point("import", "s.jsonl"):
        elsewhere.admin.import_("s.jsonl")
        assert (
            elsewhere.admin.doctor().problems,
            len(elsewhere.client.pending()),
            elsewhere.admin.status().queues[0].delayed,
        ) == ([], 3, 2)
        assert elsewhere.client.run(run.id).status() == "waiting"
        elsewhere.raw.flushall()


def test_a_failed_export_leaves_the_file_as_it_was(site):
    Path("out.jsonl").write_text("earlier")
    run = site.client.enqueue("t", session="s")
    site.raw.hset(site.key("run", run.id), "context", "damaged")
    assert "cannot be exported" in site.cli("export", "s", "-o", "out.jsonl", code=1).err
    assert "cannot be written" in site.cli("export", "s", "-o", "no/folder", code=1).err
    assert (Path("out.jsonl").read_text(), list(Path().glob(".out*"))) == ("earlier", [])
    with pytest.raises(NotFound):
        exported(site, session="other")


def test_a_file_of_inputs_can_be_edited_and_submitted_again(site):
    lines = ['"plain"', '{"prompt": "twice"}', '{"prompt": "twice"}', '{"prompt": "keyed", "key": "k", "session": "s"}']
    Path("in.jsonl").write_bytes(as_an_editor_saves_it("\n".join(lines).encode()))
    assert (
        site.cli("submit", "scribe", "--file", "in.jsonl", "--principal", "ann").out
        == "Batch in.jsonl: 4 new, 0 submitted before.\n"
    )
    Path("in.jsonl").write_text("\n".join(['"new"', *reversed(lines)]))
    site.run_app(keepsakes.app)
    again = site.cli("submit", "scribe", "--file", "in.jsonl", "--principal", "ann", "--wait", "--json")
    assert "1 new, 4 submitted before" in again.err
    assert sorted(item["value"] for item in again.json()) == [
        f"noted {text}" for text in ("keyed", "new", "plain", "twice", "twice")
    ]

    Path("tasks.jsonl").write_text('{"arguments": {"text": "a"}}')
    assert "paid a" in site.cli("enqueue", "pay", "--file", "tasks.jsonl", "--wait").out
    for bad, message in [
        ('{"promt": "x"}', "it has no prompt"),
        ('{"prompt": "x", "sesion": "s"}', "there is no field 'sesion'"),
        ('{"prompt": 5}', "An agent's prompt is 5"),
        ("plain words", "it is not JSON"),
        ('{"prompt": "x", "key": "k"}', "the key 'k' names other work"),
        ('{"prompt": "x", "session": "s", "principal": "bob"}', "its session belongs to another"),
    ]:
        Path("bad.jsonl").write_text(f'"fine"\n\n{bad}')
        assert f"Line 3: {message}" in site.cli("submit", "scribe", "--file", "bad.jsonl", code=1).err
    assert len(site.client.runs().runs) == 6


def test_a_terminal_gets_a_progress_bar_and_a_pipe_can_be_imported(site, elsewhere):
    site.client.enqueue("t")
    program, (screen, terminal) = Path(sys.executable).with_name("perdure"), os.openpty()
    command = [program, "import", "-", "--url", elsewhere.url]
    subprocess.run(command, input=exported(site), stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert ("Importing" in shown, "100%" in shown, len(elsewhere.client.pending())) == (True, True, 1)
