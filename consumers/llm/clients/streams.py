"""Make the finish reason of a Chat Completions stream the provider's own. pydantic-ai drops some, and invents one."""

from collections.abc import Callable
from functools import partial
from typing import Any


def correct(stream: Any) -> None:
    """Call it before the first event is read."""
    kinds, methods = {kind.__name__ for kind in type(stream).__mro__}, vars(stream)
    if kinds & {"OpenAIStreamedResponse", "GroqStreamedResponse"}:
        methods["_map_chunk"] = partial(_with_delta, stream._map_chunk)  # noqa: SLF001
    if "OpenAIStreamedResponse" in kinds:
        methods["_missing_finish_reason"] = lambda: None
    if "GroqStreamedResponse" in kinds:
        methods["_map_tool_use_failed"] = partial(_garbled, stream)


def _with_delta(map_chunk: Callable[[Any], Any], chunk: Any) -> Any:
    """The finish reason of a chunk without a delta would be skipped."""
    for choice in chunk.choices or ():
        if choice.delta is None:
            choice.delta = type(choice).construct(delta={}).delta
    return map_chunk(chunk)


def _garbled(stream: Any, _rejected: object) -> tuple[()]:
    """What Groq has just rejected would be passed off as the model's call or text."""
    stream.provider_details = {**(stream.provider_details or {}), "finish_reason": "tool_use_failed"}
    return ()
