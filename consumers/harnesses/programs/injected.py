"""The scripts and the note that perdure puts in programs' home folders."""

from perdure.consumers.harnesses.programs.live_output import FOLDER

BACKGROUND_NOTE = """\
Commands that still run in the background are stopped when you end your turn, and you are not invoked again for them.
So if you need the result of one, wait for it before you answer.
"""

# The output goes through a relay. The relay ends with the command, unless a background process still holds its input.
_WAIT_FOR_RELAY = 'for _ in {1..100}; do kill -0 "$relay" 2>/dev/null || break; sleep 0.01; done'

# OpenCode reads until nobody holds a command's output, so `server &` would hang it. Here it holds only the relay.
OPENCODE_SHELL = f"""\
#!/usr/bin/env bash
log=$(mktemp "${{0%/*}}/output/XXXXXXXX") || exec "$PERDURE_SHELL" "$@"
exec 3> >(trap '' TERM; exec cat >>"$log" 2>/dev/null)
relay=$!
trap : TERM  # at its timeout OpenCode ends the whole group, and should still get the output
{{ "$PERDURE_SHELL" "$@" >&3 2>&3 3>&-; }} 2>/dev/null
code=$?
exec 3>&-
{_WAIT_FOR_RELAY}
cat "$log"
exit "$code"
"""

# For BASH_ENV. Codex reports no output until a command ends, so its shell hands the command to a child behind a tee.
# Only Codex's own shell does, since that merges the two streams. A terminal is left as it is.
CODEX_BASH_ENV = f"""\
log=${{BASH_ENV%/*}}/output
unset BASH_ENV
if [[ -n $BASH_EXECUTION_STRING && ! -t 1 ]] && grep -qs ^codex "/proc/$PPID/comm" &&
  log=$(mktemp "$log/$EPOCHREALTIME.XXXXXX" 2>/dev/null); then
  shopt -q login_shell && flags=-lc || flags=-c
  exec 3> >(trap '' INT PIPE; exec tee -a "$log" 2>/dev/null)
  relay=$!
  trap : INT
  {{ "$BASH" "$flags" "$BASH_EXECUTION_STRING" "$0" "$@" >&3 2>&3 3>&-; }} 2>/dev/null
  code=$?
  exec 3>&-
  {_WAIT_FOR_RELAY}
  exit "$code"
fi
unset log
"""

KEEP_OUTPUT_FOLDER = {f"{FOLDER}/.keep": ""}

# It follows a line that defines `perdure`. Pi's own files, such as models.json, stay the user's.
PI_EXTENSION = """
import { appendFileSync, closeSync, openSync, readSync } from "node:fs";
import { ModelRuntime } from "@earendil-works/pi-coding-agent";

const UNKNOWN_MODEL = {
  reasoning: false,
  contextWindow: 128000,
  maxTokens: 16384,
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
};

// What Pi knows of the model: from the user's models.json, or else from its catalog of the host or of the vendor.
async function describeModel({ id, api, input, host, vendor }) {
  const all = await ModelRuntime.create({ refreshOnCreate: false });
  if (all.getError()) throw new Error(all.getError());
  const catalog = await ModelRuntime.create({ refreshOnCreate: false, modelsPath: null });
  const named = all.getModels().filter((each) => each.id === id);
  const isUsers = (each) => JSON.stringify(each) !== JSON.stringify(catalog.getModel(each.provider, id));
  const isAtHost = (each) => URL.parse(each.baseUrl)?.hostname === host;
  const best = (models) => models.find(isAtHost) ?? models.find((each) => each.provider === vendor);
  const known = best(named.filter(isUsers)) ?? named.find(isUsers) ?? best(named);
  if (!known) return { ...UNKNOWN_MODEL, id, name: id, input };
  // With promptCache Pi repeats requests to keep the cache warm, which would be taken for the conversation's next.
  const { provider, baseUrl, promptCache, compat, ...model } = known;
  return { ...model, api, compat: known.api === api ? compat : undefined };
}

async function ask(method) {
  const response = await fetch(`${perdure.url}/mcp`, { method: "POST", body: JSON.stringify({ id: 1, method }) });
  return (await response.json()).result;
}

function readFrom(path, offset) {
  const file = openSync(path);
  const buffer = Buffer.allocUnsafe(1 << 20);
  const size = readSync(file, buffer, 0, buffer.length, offset);
  closeSync(file);
  return buffer.subarray(0, size);
}

// Each update has the output so far. Once that is long, it has only the end, and names a file with the whole.
function copyOutput(pi) {
  let [calls, copied, whole] = [0, 0, undefined];
  function copy(text) {
    try {
      const more = whole ? readFrom(whole, copied) : Buffer.from(text).subarray(copied);
      appendFileSync(`${perdure.output}/${calls}`, more);
      copied += more.length;
    } catch {} // live output is not worth a failed call
  }
  pi.on("tool_execution_start", () => void ([calls, copied, whole] = [calls + 1, 0, undefined]));
  pi.on("tool_execution_update", ({ toolName, partialResult }) => {
    if (toolName !== "bash") return;
    whole ??= partialResult.details?.fullOutputPath;
    copy(partialResult.content[0]?.text ?? "");
  });
  pi.on("tool_execution_end", () => void (whole && copy("")));
}

export default async function (pi) {
  const { url, key, model } = perdure;
  pi.registerProvider("perdure", { baseUrl: url, apiKey: key, api: model.api, models: [await describeModel(model)] });
  copyOutput(pi);
  for (const { name, description, inputSchema } of (await ask("tools/list")).tools) {
    async function execute() {
      const { content, isError } = await ask("tools/call");
      if (isError) throw new Error(content[0].text);
      return { content, details: {} };
    }
    pi.registerTool({ name, label: name, description, parameters: inputSchema, execute });
  }
}
"""
