"""The examples in the docs run, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from perdure import Client
from perdure.testing import Reply
from support import eventually
from support.site import TESTS

ROOT = Path(TESTS).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(examples(PAGES[0])[0])


def test_the_readme_as_a_new_user_would_follow_it(site, shop, capsys, monkeypatch):
    calls = [("find_order", {"order_id": "7"}), ("refund", {"order_id": "7", "cents": 2400})]
    site.model(lambda request: Reply(calls=[calls[request.turn]]) if request.turn < 2 else request.results[-1])
    site.start("worker", "shop:app")
    monkeypatch.setenv("PERDURE_URL", site.url)
    exec(examples(PAGES[0])[1], {})
    assert capsys.readouterr().out.startswith("Refunded 2400 cents, reference run_")


@pytest.mark.slow
def test_the_example_tests_pass(shop, tmp_path):
    (tmp_path / "trials.py").write_text(examples(ROOT / "docs/reference/workflows.md")[0])
    (tmp_path / "test_examples.py").write_text("\n".join(examples(ROOT / "docs/guides/testing.md")))
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_example_harness_answers(memory):
    exec(examples(ROOT / "docs/reference/harnesses.md")[-1], scope := {})
    memory.run_app(scope["app"])
    assert memory.client.submit("echo", "hello").result(30) == "HELLO"


def test_every_example_app_can_be_defined(tmp_path):
    sources = [source for page in PAGES for source in examples(page) if "app = App(" in source]
    assert sources
    for source in sources:
        (tmp_path / "example.py").write_text(source)
        app = runpy.run_path("example.py")["app"]
        assert app.agents or app.tasks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(",", "").replace(" ", "-") for heading in headings]


def test_the_files_that_the_architecture_names_exist():
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py|\.lua)?)`", (ROOT / "docs/reference/architecture.md").read_text()))
    missing = {name for name in named if not (ROOT / name).exists() and not (ROOT / "state/lua" / name).exists()}
    assert (len(named) > 40, missing) == (True, {"state/lua/operator/extend.lua"})  # which the reader is to write


def test_the_fixtures_share_one_store_that_a_plain_client_finds(perdure_client, perdure_admin):
    run = Client().enqueue("note")
    assert ([info.id for info in perdure_client.pending()], perdure_admin.status().pending) == ([run.id], 1)


def test_the_team_guide_as_a_new_user_would_follow_it(site, capsys, monkeypatch):
    calls = {
        "Research tea for me": [
            ("transfer_to_lead", {}),
            ("read_all", {"sources": ["leaves"]}),
            ("editor", {"prompt": "draft"}),
            ("keep_watching", {"topic": "tea"}),
        ],
        "leaves": [("ask_user", {"question": "Green or black?"})],
    }

    def script(request):
        own = calls.get(request.prompt, ())
        return Reply(calls=[own[request.turn]]) if request.turn < len(own) else " ".join(request.results[:2]) or "fine"

    site.model(script)
    team, reading = examples(ROOT / "docs/guides/team-of-agents.md")
    exec(team, scope := {})
    site.run_app(scope["app"])
    monkeypatch.setenv("PERDURE_URL", site.url)
    exec(reading, {"input": lambda question: "Green"})
    assert capsys.readouterr().out.endswith('Read: 1 of 1\nlead has the conversation now. ["Green"]\n')
    site.skip(8 * 86400)
    (watch,) = site.client.runs(agent="watch").runs
    eventually(lambda: site.client.run(watch.id).info().steps[0].step == "2")
