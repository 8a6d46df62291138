"""Pure functions that choose the exchanges to summarise, and format them for the model."""

from dataclasses import replace

from perdure.state.common import codec
from perdure.state.model.exchanges import Exchange, prompt_chars
from perdure.state.model.history import History


def split(
    history: History, run: str, keep_chars: int, *, keep_files: bool = True
) -> tuple[list[Exchange], list[Exchange]]:
    """The older exchanges, and the newer that stay whole. A cut falls between turns.

    `run` keeps its prompt, and the paused or cut responses at its end, since its next response is judged with them.
    With `keep_files` it keeps its latest results if they have files, since a summary would only name those.
    """
    older: list[Exchange] = []
    kept: list[Exchange] = []
    room = keep_chars
    for exchange in reversed([each for each in history.started.values() if each.taken or each.run == run]):
        cut = len(exchange.turns)
        while cut and (room := room - exchange.turns[cut - 1].chars()) >= 0:
            cut -= 1
        if exchange.run == run:
            has_files = any(result.files for turn in exchange.turns[-1:] for result in turn.results.values())
            needed = max(len(exchange.paused_turns()), exchange.cuts(), keep_files and has_files)
            cut = min(cut, len(exchange.turns) - needed)
        room -= sum(map(prompt_chars, exchange.prompts))
        if exchange.run != run and room < 0:
            older.append(exchange)
            continue
        # The model must still follow prompts that steered the run, so the latest stay verbatim.
        steering = exchange.turns[-1].joined if cut == len(exchange.turns) > 0 else []
        kept.append(replace(exchange, prompts=exchange.prompts + steering, turns=exchange.turns[cut:]))
        if cut:
            older.append(replace(exchange, turns=exchange.turns[:cut]))
    return older[::-1], kept[::-1]


def transcript(summary: str | None, exchanges: list[Exchange]) -> str:
    """As one text, which any provider takes, with or without the tools that it mentions."""
    lines = [f"summary of what came before: {summary}"] if summary else []
    for message in (message for exchange in exchanges for message in exchange.messages()):
        kind = "error" if message.is_error else "result"
        role = f"{kind} of {message.tool_name}" if message.role == "tool" else message.role
        calls = [f"calls {call.name}({codec.as_text(call.arguments)})" for call in message.tool_calls]
        files = [f"[file {file.name or file.media_type}]" for file in message.files]
        lines.append(f"{role}: {' '.join(filter(None, [message.content, *files, *calls]))}")
    return codec.well_formed("\n".join(lines))


def halved(text: str) -> str:
    quarter = len(text) // 4
    return f"{text[:quarter]}\n[... the middle of the conversation is left out ...]\n{text[len(text) - quarter :]}"
