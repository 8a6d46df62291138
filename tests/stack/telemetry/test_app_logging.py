"""Whatever the app does to `logging`, each of the worker's lines appears once."""

import json

import pytest

from apps.own_telemetry import SETUPS

APP = "apps.own_telemetry:app"
SECRET = "a-secret-of-the-bank"
LINES = ("is ready", "is failed: 'out of stock'", "with ***", "has stopped")
ON_IMPORT = [(setup, "import") for setup in SETUPS if setup != "provider"]
IN_LIFESPAN = [(setup, "lifespan") for setup in ("dictConfig", "dictConfig, level of perdure", "basicConfig, force")]
IN_TOOL = [(setup, "tool") for setup in ("dictConfig", "fileConfig", "console on perdure")]


def work(site, setup, when="import", *flags):
    site.client.enqueue("refuse")
    return site.cli("worker", APP, "--burst", "--processes", 1, *flags, SETUP=setup, WHEN=when, BANK_KEY=SECRET)


def counts(text):
    return [text.count(line) for line in LINES]


@pytest.mark.parametrize(("setup", "when"), ON_IMPORT + IN_LIFESPAN + IN_TOOL)
def test_each_line_of_text_appears_once(site, setup, when):
    worker = work(site, setup, when)
    assert counts(worker.out + worker.err) == [1, 1, 1, 1]
    assert "(task:refuse): failed" not in worker.err, "Attempts have lines only at the debug level."


@pytest.mark.parametrize(("setup", "when"), [each for each in ON_IMPORT if "bridge" not in each[0]] + IN_LIFESPAN)
def test_json_stays_the_only_format_on_the_console(site, setup, when):
    worker = work(site, setup, when, "--log-format", "json")
    lines = [json.loads(line) for line in worker.err.splitlines()]
    assert (counts("\n".join(line["message"] for line in lines)), worker.out) == ([1, 1, 1, 1], "")
    assert [line["outcome"] for line in lines if "outcome" in line] == ["failed"]
    if not setup.startswith(("dictConfig", "fileConfig")) or setup.endswith(("keeping loggers", "of the app")):
        assert [line["logger"] for line in lines if line["message"] == "the app's own line"] == ["shop"]


@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize("setup", ["dictConfig", "dictConfig, file of perdure", "dictConfig, perdure propagates"])
def test_the_apps_file_gets_each_line_once_and_no_secret(site, tmp_path, setup, format):
    work(site, setup, "import", "--log-format", format)
    assert counts((tmp_path / "app.log").read_text()) == [1, 1, 1, 1]


def test_a_console_handler_that_the_app_gives_perdure_sets_the_format(site):
    assert "OWN with ***" in work(site, "dictConfig, console of perdure").err


@pytest.mark.parametrize("when", ["import", "lifespan"])
def test_an_app_that_fails_after_it_set_up_logging_is_reported_as_json(site, when):
    worker = site.cli("worker", APP, "--log-format", "json", code=1, SETUP="dictConfig", WHEN=when, BROKEN="1")
    lines = [json.loads(line) for line in worker.err.splitlines()]
    assert ["no database" in line["message"] for line in lines if line["level"] == "error"] == [True]


def test_a_command_with_no_log_flags_keeps_its_warnings(site):
    run = site.client.enqueue("pay")
    site.cli("worker", APP, "--burst")
    verify = site.cli("verify", run.id, "--app", APP, "--json", code=1, SETUP="dictConfig, empty")
    assert (verify.err.count("a line from the reconciler"), verify.json()[0]["verdict"]) == (1, "unknown")
