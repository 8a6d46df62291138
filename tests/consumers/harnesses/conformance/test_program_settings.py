"""What a wrapped program knows of its model, and the user's own configuration."""

import base64
import json

import pytest

from perdure import tool
from perdure.harnesses import ClaudeCode, Codex, OpenCode, Pi
from perdure.testing import Reply
from perdure.workspaces import Sandbox
from support.harnesses import KINDS

MCP_SERVER = """
while read -r line; do
  id=$(sed -E 's/.*"id": ?([0-9]+).*/\\1/' <<< "$line")
  case $line in
    *'"initialize"'*)
      result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}';;
    *'"tools/list"'*) result='{"tools":[{"name":"brew_tea","description":"Tea.","inputSchema":{"type":"object"}}]}';;
    *'"id"'*) result='{}';;
    *) continue;;
  esac
  echo "{\\"jsonrpc\\":\\"2.0\\",\\"id\\":$id,\\"result\\":$result}"
done
"""
KITCHEN = {"command": "bash", "args": ["-c", MCP_SERVER]}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@tool(approval=True)
def ship():
    return "Shipped."


def last_request(site, agent, *calls):
    model = site.model(lambda request: Reply(calls=calls) if calls and len(model.requests) == 1 else "Done.")
    site.serve(agents=[agent])
    assert site.client.submit("coder", "Go.").result(90) == "Done."
    return model.requests[-1]


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-5", "openai:gpt-6.2-sol"])
def test_pi_has_the_limit_and_the_thinking_of_a_model_in_its_catalog(site, model):
    calls = [KINDS["pi"].shell("echo one"), ("ship", {})]
    server = site.model(lambda request: "Done." if request.turn else Reply("Working.", calls, thinking="Hm."))
    site.serve(agents=[Pi("coder", model, tools=[ship])])
    run = site.client.submit("coder", "Go.")
    site.reaches(run, "waiting")
    site.client.approve(site.client.approvals()[0].id, by="ann")
    assert (run.result(60), server.requests[-1].results) == ("Done.", ("one\n", "Shipped."))
    body = server.requests[-1].body
    assert (body.get("max_tokens") or body["max_output_tokens"]) == 128_000
    assert (bool(body.keys() & {"thinking", "reasoning"}), "recorded_call" in json.dumps(body)) == (True, False)


def test_pi_reads_its_model_from_the_users_models_json(site):
    described = {"id": "big", "maxTokens": 54_321, "reasoning": True, "input": ["text", "image"]}
    provider = {"baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", "apiKey": "none"}
    provider |= {"compat": {"maxTokensField": "max_tokens"}, "models": [described]}
    home = {
        ".pi/agent/models.json": json.dumps({"providers": {"mine": provider}}),
        ".pi/agent/settings.json": json.dumps({"defaultThinkingLevel": "high"}),
    }
    agent = Pi("coder", "openai-chat:big", home=home, workspace=Sandbox(seed={"a.png": PIXEL}))
    body = last_request(site, agent, ("read", {"path": "a.png"})).body
    assert (body["max_tokens"], body["reasoning_effort"], "data:image/png" in json.dumps(body)) == (
        54_321,
        "high",
        True,
    )


def test_opencode_has_the_thinking_of_a_model_in_its_catalog(site):
    body = last_request(site, OpenCode("coder", "anthropic:claude-sonnet-5-5", args=["--variant=high"])).body
    assert (body["thinking"]["type"], body["output_config"]["effort"]) == ("adaptive", "high")


def test_opencode_keeps_the_users_model_permissions_and_servers(site):
    config = {
        "provider": {"mine": {"models": {"big": {"limit": {"context": 99_000, "output": 4321}}}}},
        "permission": {"task": "allow", "*": "ask", "edit": "deny", "bash": {"*": "ask", "rm *": "deny"}},
        "mcp": {"kitchen": {"type": "local", "command": ["bash", "-c", MCP_SERVER]}},
    }
    home = {".config/opencode/opencode.jsonc": f"// Mine.\n{json.dumps(config)}"}
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps({"agent": {"build": {"prompt": "Answer in Frisian."}}})}
    agent, shell = OpenCode("coder", "openai-chat:big", home=home, env=env), KINDS["opencode"].shell
    request = last_request(site, agent, shell("touch a; echo made"), shell("rm a"))
    offered = {each["function"]["name"] for each in request.body["tools"]}
    assert offered & {"kitchen_brew_tea", "edit", "task"} == {"kitchen_brew_tea"}
    assert (request.body["max_tokens"], "Frisian" in json.dumps(request.body)) == (4321, True)
    assert (request.results[0], "a rule which prevents" in request.results[1]) == ("made\n", True)


def test_codex_keeps_the_users_config_toml(site):
    config = f"""
        model_provider = "openai"
        model_reasoning_effort = "high"
        developer_instructions = "Answer in Frisian."
        shell_environment_policy.set.COLOUR = "teal"
        [mcp_servers."my-kitchen"]
        command = "bash"
        args = {json.dumps(KITCHEN["args"])}
        required = true
        omit_tools_from = ["code_mode", "deferred"]
    """
    agent = Codex("coder", home={".codex/config.toml": config}, instructions="Be brief.")
    request = last_request(site, agent, KINDS["codex"].shell("echo $COLOUR"))
    assert (request.body["reasoning"]["effort"], "teal" in request.results[0]) == ("high", True)
    assert [words in json.dumps(request.body) for words in ("Frisian", "Be brief.", "brew_tea")] == [True] * 3


def test_claude_code_keeps_the_users_settings_and_servers(site):
    settings = {"model": "claude-sonnet-5-5", "permissions": {"deny": ["Write"]}}
    settings["env"] = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}
    home = {
        ".claude/settings.json": json.dumps(settings),
        ".claude.json": json.dumps({"mcpServers": {"kitchen": KITCHEN}}),
    }
    body = last_request(site, ClaudeCode("coder", home=home)).body
    assert {each["name"] for each in body["tools"]} & {"Write", "mcp__kitchen__brew_tea"} == {"mcp__kitchen__brew_tea"}
    assert (body["model"], body["max_tokens"], body["thinking"]["type"]) == ("claude-sonnet-5-5", 128_000, "adaptive")
