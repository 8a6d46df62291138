"""The Claude Agent SDK, with the program that it bundles."""

import asyncio
import json
import os
import re
from dataclasses import fields

import claude_agent_sdk
import pytest
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
)

from apps.sdk_shop import RECEIPT, options
from perdure import Budget, InvalidInput, Retry, RunFailed, tool
from perdure.consumers.harnesses.programs import sdk_options
from perdure.harnesses import ClaudeAgentSDK
from perdure.testing import Reply, drill
from perdure.workspaces import Local
from support import ledger
from support.harnesses import calling
from support.programs import ROOT

LOOK_UP, REFUND = ("mcp__shop__look_up", {"order": 7}), ("mcp__shop__refund", {"cents": 500})
ANSWER, SHIP = ("StructuredOutput", {"cents": 500}), ("mcp__perdure__ship", {})
STRUCTURED = {"type": "json_schema", "schema": RECEIPT}


@tool(approval=True)
def ship():
    return "Shipped."


def bash(command):
    return "Bash", {"command": command}


def test_options_tools_hooks_and_permissions_keep_their_meaning_across_a_wait(site, tmp_path):
    seen, asked = [], []

    async def note(input, call_id, context):
        seen.append((input["hook_event_name"], input.get("tool_name") or input.get("prompt")))
        if "secret" in json.dumps(input.get("tool_input")):
            denial = {"permissionDecision": "deny", "permissionDecisionReason": "Not by my hook."}
            return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}
        return {}

    async def can_use_tool(name, input, context):
        asked.append(name)
        return (
            PermissionResultDeny(message="Not by me.")
            if name == "Bash"
            else PermissionResultAllow(updated_input={"cents": 5})
        )

    (prompt := tmp_path / "prompt.md").write_text("Answer in Frisian.")
    own = options(
        model="claude-sonnet-5-5",
        system_prompt={"type": "file", "path": str(prompt)},
        effort="high",
        permission_mode="default",
        allowed_tools=["Bash(printenv *)"],
        disallowed_tools=["Write"],
        env={"COLOUR": "teal", "ANTHROPIC_API_KEY": "key-of-the-options"},
        can_use_tool=can_use_tool,
        hooks={
            event: [HookMatcher(hooks=[note])] for event in ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
        },
    )
    commands = [bash("touch secret"), bash("touch made"), bash("printenv COLOUR ANTHROPIC_API_KEY")]
    model = site.model(calling([REFUND, SHIP], commands))
    site.serve(agents=[ClaudeAgentSDK("helper", own, tools=[ship])])
    run = site.client.submit("helper", "Go.", session="s")
    site.reaches(run, "waiting")
    site.client.approve(site.client.approvals()[0].id, by="ann")
    told = json.loads(run.result(60))
    said = ["Refunded 5 cents.", "Shipped.", "Not by my hook.", "Not by me.", "teal\nperdure-holds-the-key"]
    assert [words in result for words, result in zip(said, told, strict=True)] == [True] * 5, told
    assert (ledger.count("refund"), site.client.session("s").files(), asked) == (1, {}, [REFUND[0], "Bash"])
    assert seen == [
        ("UserPromptSubmit", "Go."), ("PreToolUse", REFUND[0]), ("PostToolUse", REFUND[0]),
        *[("PreToolUse", "Bash")] * 3, ("PostToolUse", "Bash"), ("Stop", None),
    ]  # fmt: skip
    body = model.requests[-1].body
    assert (body["model"], body["output_config"]["effort"], len(model.requests)) == ("claude-sonnet-5-5", "high", 3)
    assert "Frisian" in json.dumps(body["system"])
    assert {"Write", "Agent", "Bash"} & {each["name"] for each in body["tools"]} == {"Bash"}


def test_what_is_not_allowed_is_denied_and_perdures_tools_are_not(site):
    @tool
    def count():
        return "Counted."

    site.model(calling([REFUND, bash("touch made"), ("mcp__perdure__count", {})]))
    site.serve(agents=[ClaudeAgentSDK("helper", options(), tools=[count])])
    run = site.client.submit("helper", "Go.", session="s")
    assert "Counted." in json.loads(run.result(60))[2]
    assert (ledger.count("refund"), site.client.session("s").files(), site.events(run, "aborted")) == (0, {}, [])


def test_plan_mode_changes_nothing_and_is_told_of_a_recorded_result(site):
    turns = [Reply(calls=[LOOK_UP], stop="max_tokens"), Reply(calls=[REFUND, bash("touch made")]), "A plan."]
    model = site.model(lambda request: turns.pop(0))
    site.serve(agents=[ClaudeAgentSDK("helper", options(permission_mode="plan"))])
    assert site.client.submit("helper", "Go.", session="s").result(30) == "A plan."
    assert (ledger.count(), site.client.session("s").files()) == (0, {})
    assert "It was not run" in model.requests[-1].results[0]


def test_a_cut_in_process_call_is_held_in_a_sealed_sandbox_unless_it_is_safe(site):
    model = site.model(calling([LOOK_UP, REFUND], [ANSWER]))
    run = site.client.submit("helper", "Go.")
    for _ in ("look_up", "refund"):
        site.start("worker", "apps.sdk_shop:app", "--processes", 1, "--lease", 1, DIE_IN="look_up refund").wait()
    site.worker("--processes", 1, app="sdk_shop")
    site.reaches(run, "uncertain")
    assert (ledger.count("look_up"), ledger.count("refund")) == (2, 1)
    site.admin.resolve(site.admin.uncertain()[0].id, "done", "Refunded by hand.")
    assert (run.result(60), ledger.count("refund"), len(model.requests)) == ({"cents": 500}, 1, 2)
    assert "Refunded by hand." in model.requests[-1].results[1]


@pytest.mark.timeout(400)
def test_it_passes_the_drill_at_the_call_that_ends_its_turn(site):
    model = site.model(calling([REFUND, ANSWER]))
    windows = drill("apps.sdk_shop:app", "helper", "Go.", only=ANSWER[0]).windows
    assert [(each.status, each.check) for each in windows] == [("done", "passed")] * 6
    assert len(model.requests) == len(windows)


def test_an_in_process_call_that_the_program_gives_up_on_is_uncertain(site):
    @claude_agent_sdk.tool("refund", "Refund slowly.", {"cents": int})
    async def refund(arguments):
        ledger.write("refund")
        await asyncio.Event().wait()

    servers = {"shop": claude_agent_sdk.create_sdk_mcp_server("shop", tools=[refund])}
    own = ClaudeAgentOptions(mcp_servers=servers, allowed_tools=["mcp__shop"], env={"MCP_TOOL_TIMEOUT": "1000"})
    site.model(calling([REFUND]))
    site.serve(agents=[ClaudeAgentSDK("helper", own, on_uncertain="report", retry=Retry(delay=0))])
    (told,) = json.loads(site.client.submit("helper", "Go.").result(60))
    assert ("is uncertain" in told, "stopped waiting" in told, ledger.count("refund")) == (True, True, 1)


def test_the_example_in_the_docs_answers(site):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/programs.md").read_text(), re.DOTALL)
    exec(examples[-1], scope := {})
    site.model(calling([LOOK_UP]))
    site.serve(agents=[scope["helper"]])
    assert "Order 7 has shipped." in site.client.submit("helper", "Where is order 7?").result(60)


def test_a_session_goes_on_after_turns_that_end_at_a_call(site):
    async def stop(input, call_id, context):
        return {"continue_": False, "stopReason": "Enough."}

    async def interrupt(name, input, context):
        return PermissionResultDeny(message="Never.", interrupt=True) if name == "Bash" else PermissionResultAllow()

    replies = [Reply(calls=[REFUND, REFUND]), Reply(calls=[bash("touch made")]), "Hello."]
    model = site.model(lambda request: replies.pop(0))
    own = options(hooks={"PostToolUse": [HookMatcher(hooks=[stop])]}, can_use_tool=interrupt)
    site.serve(agents=[ClaudeAgentSDK("helper", own)])
    assert (site.client.submit("helper", "Refund.", session="s").result(60), ledger.count("refund")) == ("", 1)
    with pytest.raises(RunFailed, match="The agent stopped with error_during_execution"):
        site.client.submit("helper", "Touch.", session="s").result(60)
    assert site.client.submit("helper", "Greet.", session="s").result(60) == "Hello."
    assert json.dumps(model.requests[-1].body["messages"]).count("Refunded 500") == 1


def test_max_turns_counts_responses_and_a_structured_answer_is_checked(site):
    model = site.model(lambda request: Reply(calls=[("StructuredOutput", {"cents": "many"}), LOOK_UP]))
    own = options(max_turns=2, allowed_tools=["mcp__shop"], output_format=STRUCTURED)
    site.serve(agents=[ClaudeAgentSDK("helper", own)])
    with pytest.raises(RunFailed, match="max_turns"):
        site.client.submit("helper", "Go.").result(60)
    assert (len(model.requests), ledger.count("look_up"), "schema" in model.requests[1].results[0]) == (2, 2, True)


def test_a_program_that_cannot_start_fails_its_run_with_what_it_said(site):
    site.model()
    lines = []
    site.serve(agents=[ClaudeAgentSDK("helper", options(extra_args={"no-such-flag": None}, stderr=lines.append))])
    with pytest.raises(RunFailed, match=r"Before its first request.*no-such-flag"):
        site.client.submit("helper", "Go.").result(50)
    assert "no-such-flag" in lines[0]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("resume", "an-id"),
        ("agents", {"critic": AgentDefinition("Criticises.", "Criticise.")}),
        ("fallback_model", "haiku"),
        ("permission_mode", "auto"),
        ("permission_mode", "plan"),
        ("output_format", {"type": "xml"}),
        ("allowed_tools", ["Read", "Agent(critic)"]),
        ("tools", ["WebFetch"]),
        ("disallowed_tools", ["mcp__*"]),
        ("extra_args", {"max-turns": "3"}),
        ("env", {"CLAUDE_CODE_USE_BEDROCK": "1"}),
        ("env", {"CLAUDE_CODE_MAX_RETRIES": "5"}),
        ("cwd", "."),
        ("add_dirs", ["/srv"]),
        ("sandbox", {"enabled": True}),
        ("mcp_servers", {"crm": {"type": "http", "url": "http://127.0.0.1:1"}}),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(option, value):
    with pytest.raises(InvalidInput, match=f"cannot honour the option {option} of helper"):
        ClaudeAgentSDK("helper", ClaudeAgentOptions(**{option: value}), tools=[ship])


def test_each_option_of_the_sdk_is_honoured_or_has_a_reason():
    assert {each.name for each in fields(ClaudeAgentOptions)} == sdk_options._HONOURED | sdk_options._REASONS.keys()


def test_the_limits_of_the_options_become_the_harnesss():
    own = ClaudeAgentOptions(max_budget_usd=2, cwd=os.getcwd(), add_dirs=["/srv"], allowed_tools=["WebFetch"])
    assert ClaudeAgentSDK("helper", own, workspace=Local("."), budget=Budget(tokens=9)).budget == Budget(9, 2)
    with pytest.raises(InvalidInput, match="keep one"):
        ClaudeAgentSDK("helper", ClaudeAgentOptions(max_turns=2), max_turns=3)
    with pytest.raises(InvalidInput, match="pass ClaudeAgentOptions"):
        ClaudeAgentSDK("helper", {"model": "sonnet"})
