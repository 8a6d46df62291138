"""The tutorial goes as it is printed, and the guides' code does what they say."""

import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from perdure import Admin
from perdure.state.redis.embedded import EmbeddedServer
from perdure.testing import Reply
from support import eventually
from support.processes import Command
from support.site import TESTS

DOCS = Path(TESTS).parent / "docs"
RUN_ID = r"run_[0-9a-f]{20}"
# What differs from one reader to the next, apart from the ids of runs and processes.
VARYING = {
    r"\d{4}-\d\d-\d\d[T ][\d:,+]+|\d\d:\d\d:\d\d\.\d+": "TIME",
    r"(?<=Worker )\S+(?= is ready)|(?<= on )\S+/\d+$": "WORKER",
    r"\S*/\S*?(\.perdure|\.sock)\S*": "PATH",
    r" \d+s ": " AGE ",
    r"\d+ tokens": "TOKENS",
    r" +": " ",
}


def blocks(page):
    """The language and the text of each code block."""
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def code(page, language="python"):
    return [text for kind, text in blocks(page) if kind == language]


def save(source):
    """Under the name that its first line gives."""
    path = Path(re.match(r"# (\w+\.py)\n", source)[1])
    path.write_text(source)
    return str(path)


def edit(path, diff):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] in side) for side in (" -", " +"))
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def without_varying(output):
    for pattern, placeholder in VARYING.items():
        output = re.sub(pattern, placeholder, output, flags=re.MULTILINE)
    return output.splitlines()


class Reader:
    """Types the tutorial's commands with its own ids in place of the page's, and compares what they print."""

    def __init__(self, folder):
        self.folder, self.worker = folder, None
        self.own_ids = {}

    def localised(self, text):
        return re.sub(rf"{RUN_ID}|kill -9 \d+", lambda found: self.own_ids.get(found[0], found[0]), text)

    def type(self, session):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", session, re.MULTILINE):
            words = shlex.split(self.localised(command))
            if words[:2] == ["perdure", "worker"]:
                output = self.start_worker(words[1:])
                if not shown:
                    continue
            else:
                output = self.output_of(words)
            for on_page, own in zip(re.findall(RUN_ID, shown), re.findall(RUN_ID, output), strict=False):
                self.own_ids.setdefault(on_page, own)
            assert without_varying(output) == without_varying(self.localised(shown)), command

    def output_of(self, words):
        if words[0] == "kill":
            return self.kill_worker(words)
        if words[0] == "python":
            words[0] = sys.executable
        if words[0] != "perdure":
            return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
        if words[1:] == ["embedded", "stop"]:
            self.press_ctrl_c()
            with Admin() as admin:
                assert admin.doctor().problems == []
        command = Command(words[1:], dict(os.environ), self.folder).wait()
        assert command.code == 0, command.err
        return command.out

    def start_worker(self, arguments):
        self.press_ctrl_c()
        self.worker = Command(arguments, dict(os.environ), self.folder)
        return self.worker.wait_for_log("is ready").err

    def press_ctrl_c(self):
        if self.worker and self.worker.code is None:
            self.worker.signal_all(signal.SIGINT)
            assert self.worker.wait().code == 0

    def kill_worker(self, words):
        assert words == ["kill", "-9", str(self.worker.pid)]
        self.worker.signal(signal.SIGKILL)
        self.worker.wait()
        return ""

    def watch_worker(self, shown):
        self.own_ids[re.search(r"kill -9 \d+", shown)[0]] = f"kill -9 {self.worker.pid}"
        eventually(lambda: self.localised(shown) in self.worker.out, f"the worker to print {shown!r}")


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    yield reader
    if reader.worker:
        reader.worker.kill()
        print(reader.worker.out, reader.worker.err)
    EmbeddedServer(tmp_path / ".perdure").stop()


@pytest.mark.slow
def test_the_tutorial_goes_as_it_is_printed(reader):
    actions = {
        "sh": lambda _: None,  # the installation
        "python": save,
        "diff": lambda diff: edit(Path("shop.py"), diff),
        "console": reader.type,
        "text": reader.watch_worker,
    }
    for language, text in blocks("tutorial.md"):
        actions[language](text)
    assert re.findall(r"order (\d+)", Path("bank.txt").read_text()) == ["7", "8", "9", "10"]


def test_one_line_gives_the_tutorial_a_real_model(memory):
    edit(Path(save(code("tutorial.md")[0])), code("tutorial.md", "diff")[-1])
    shop = runpy.run_path("shop.py")
    model = memory.model(shop["script"])
    memory.run_app(shop["app"])
    assert memory.client.submit("support", "Refund order 11").result(30) == "Order 11: Refunded 2400 cents."
    assert len(model.requests) == 3


class TestNightlyBatch:
    PAGE = "guides/nightly-batch.md"

    @pytest.fixture
    def model(self, site):
        def classify(request):
            if request.prompt == "Rude":
                return Reply("No.", stop="refusal")
            return Reply(calls=[("final_result", {"urgent": "fire" in request.prompt})])

        return site.model(classify)

    @pytest.fixture
    def app(self, model):
        return runpy.run_path(save(code(self.PAGE)[0]))["app"]

    def write_tickets(self, day, **tickets):
        (folder := Path(f"tickets/{day}")).mkdir(parents=True)
        for name, text in tickets.items():
            (folder / f"{name}.txt").write_text(text)

    def test_a_day_is_run_by_hand(self, site, app):
        self.write_tickets("2026-03-14", a="Thanks", b="The teapot is on fire")
        site.run_app(app, schedules=False)
        site.cli(*shlex.split(code(self.PAGE, "sh")[0])[1:])
        assert json.loads(Path("report-2026-03-14.json").read_text()) == {"urgent": ["b"], "failed": {}}

    def test_a_refused_ticket_holds_the_batch_until_it_is_discarded(self, site, app):
        self.write_tickets("2026-03-14", a="Rude", b="The teapot is on fire")
        site.run_app(app, schedules=False)
        run = site.client.enqueue("triage", metadata={"tick": "2026-03-15T02:00:00+01:00"})
        site.reaches(run, "parked")
        (parked,) = site.cli("parked", "list", "--json").json()
        site.cli("parked", "discard", parked["run_id"])
        report = run.result(30)
        assert (report["urgent"], list(report["failed"])) == (["b"], ["a"])

    def test_the_schedule_writes_a_report(self, site, app):
        site.run_app(app)
        site.skip(timedelta(hours=25))
        eventually(lambda: list(Path().glob("report-*.json")))

    def test_the_script_can_be_run_again(self, site, app, model, monkeypatch, capsys):
        self.write_tickets("2026-03-14", a="Thanks", b="The teapot is on fire")
        site.run_app(app, schedules=False)
        monkeypatch.setenv("PERDURE_URL", site.url)
        monkeypatch.setattr(sys, "argv", [save(code(self.PAGE)[1]), "2026-03-14"])
        for _ in range(2):
            runpy.run_path(sys.argv[0])
            assert sorted(capsys.readouterr().out.splitlines()) == ["a {'urgent': False}", "b {'urgent': True}"]
        assert len(model.requests) == 2


class Busy(Exception):
    pass


@pytest.mark.parametrize(
    ("place", "effects", "printed"),
    [(0, ["busy", "stock"], "3\n"), (1, ["charge", "receipt"], ""), (2, ["ship"], "parcel 7\n")],
    ids=["celery", "rq", "temporal"],
)
def test_the_code_for_those_who_come_from_elsewhere(memory, monkeypatch, capsys, place, effects, printed):
    made = []

    def set_stock(sku, count):
        made.append("stock" if made else "busy")
        if made == ["busy"]:
            raise Busy
        return count

    shop = SimpleNamespace(
        Busy=Busy,
        set_stock=set_stock,
        charge=lambda order: made.append("charge"),
        send_receipt=lambda order: made.append("receipt"),
        ship=lambda order: made.append("ship") or f"parcel {order}",
    )
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setenv("PERDURE_URL", memory.url)
    ours = [source for source in code("guides/coming-from.md", "py") if "from perdure import" in source]
    tasks, client = ours[2 * place : 2 * place + 2]
    memory.run_app(runpy.run_path(save(tasks))["app"])
    exec(client, {})
    assert (made, capsys.readouterr().out) == (effects, printed)


def test_a_program_without_perdure_calls_the_http_api(site, capsys):
    site.run_app(runpy.run_path(save(code("tutorial.md")[0]))["app"])
    exec(code("guides/macos-and-windows.md")[0].replace("8420", str(site.api().port)), {})
    assert capsys.readouterr().out.endswith("Order 7: Refunded 2400 cents.\n")
