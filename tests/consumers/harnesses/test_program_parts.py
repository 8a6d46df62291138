"""The parts of a wrapped program that need no program: its key, its configuration files and its output files."""

import asyncio
import os
import tomllib
from functools import partial

import pytest
from pydantic import SecretStr

from perdure import InvalidInput, Retry, RunFailed, Transient
from perdure.consumers.harnesses.programs import user_config
from perdure.consumers.harnesses.programs.live_output import FOLDER, LiveOutput
from perdure.harnesses import ClaudeCode, Codex, OpenCode
from perdure.workspaces import Local


def without_a_program(kind=ClaudeCode, *model, **options):
    return kind("coder", *model, program="false", workspace=Local("."), **options)


def look_up(password, ctx):
    raise LookupError(f"no tenant at {password}")


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda ctx: None, "api_key= of coder gave no key"),
        (lambda ctx: SecretStr(" \n"), "api_key= of coder gave no key"),
        (lambda ctx: {"key": "s3cr3t-key"}, "gave a value of the type dict"),
        (lambda ctx: "s3cr3t-key\nx-more: 1", "cannot be sent in a header"),
        (partial(look_up, "s3cr3t-password"), r"api_key= of coder raised LookupError: no tenant at \*\*\*"),
    ],
)
def test_a_key_function_that_gives_no_key_fails_the_run(memory, caplog, function, said):
    os.environ["ANTHROPIC_API_KEY"] = "the-workers-own"
    memory.serve(agents=[without_a_program(api_key=function)])
    with pytest.raises(RunFailed, match=said) as failure:
        memory.client.submit("coder", "Go.").result(30)
    assert "s3cr3t" not in str(failure.value) + caplog.text


def test_a_key_function_is_asked_again_after_a_passing_failure(memory):
    errors = [Transient("The vault is busy."), ConnectionError("The vault is away.")]

    async def key_of(ctx):
        if errors:
            raise errors.pop()

    memory.serve(agents=[without_a_program(api_key=key_of, retry=Retry(delay=0))])
    with pytest.raises(RunFailed, match="gave no key"):
        memory.client.submit("coder", "Go.").result(30)
    assert errors == []


def test_a_key_function_must_take_the_context():
    with pytest.raises(InvalidInput, match=r"api_key= of coder cannot be called with \(ctx\)"):
        without_a_program(api_key=lambda: "key")


@pytest.mark.parametrize(
    ("kind", "path"), [(Codex, ".codex/config.toml"), (OpenCode, ".config/opencode/opencode.json")]
)
def test_a_configuration_that_cannot_be_parsed_is_refused(kind, path):
    with pytest.raises(InvalidInput, match=f"{path} in home= of coder is not valid"):
        without_a_program(kind, "openai:any", api_key="key", home={path: "{ model"})._check()


def test_toml_is_written_back_as_it_was_read():
    text = """
        "a.b" = "quote \\" tab \\t delete \\u007f é 🫖"
        numbers = [1, 2.5, -inf, 1e100, true, 2027-01-01T10:00:00Z, 2027-01-01, 10:00:00]
        [[hooks.Stop]]
        nested = { empty = {}, list = [] }
    """
    config = user_config.parse(text.encode(), "It", is_toml=True)
    assert tomllib.loads(user_config.as_toml(config)) == config == tomllib.loads(text)


def test_json_may_have_comments_and_trailing_commas():
    text = b'// one\n{"url": "http://a/*b*/", /* two */ "list": ["\\",]", 2,], // three\n}'
    assert user_config.parse(text, "It") == {"url": "http://a/*b*/", "list": ['",]', 2]}


def followed(output, during):
    async def follow():
        async with output.following(texts.append):
            during()

    texts = []
    asyncio.run(follow())
    return "".join(texts)


@pytest.mark.parametrize(("spans_calls", "second"), [(False, "new"), (True, "morenew")])
def test_a_call_shows_the_output_files_that_it_began(tmp_path, spans_calls, second):
    (folder := tmp_path / FOLDER).mkdir(parents=True)
    output = LiveOutput(str(tmp_path), "*", spans_calls=spans_calls)
    assert followed(output, lambda: (folder / "1").write_text("first")) == "first"
    assert (
        followed(output, lambda: [(folder / "1").write_text("firstmore"), (folder / "2").write_text("new")]) == second
    )


def test_only_plain_files_in_the_home_folder_are_shown(tmp_path):
    (folder := tmp_path / "home" / FOLDER / "real").mkdir(parents=True)
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("of the host")

    def make():
        (folder / "link").symlink_to(host / "file")
        (folder.parent / "linked").symlink_to(host)
        os.mkfifo(folder / "pipe")
        (folder / "plain").write_bytes(b"x" * 1_000_000 + b"\xff the end")

    shown = followed(LiveOutput(str(tmp_path / "home"), "*/*", spans_calls=False), make)
    assert (shown.lstrip("x"), len(shown)) == ("\ufffd the end", 256 * 1024)
