"""Repair the parts of one request."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

from pydantic_ai.messages import BinaryContent, ModelRequestPart, RetryPromptPart, ToolReturnPart, UserPromptPart

from perdure.consumers.llm.repair import values

Result = ToolReturnPart | RetryPromptPart


class OpenCall(NamedTuple):
    stored_id: str
    id: str
    name: str


def is_result(part: object) -> TypeGuard[Result]:
    return isinstance(part, ToolReturnPart) or (isinstance(part, RetryPromptPart) and part.tool_name is not None)


def paired(parts: Sequence[ModelRequestPart], calls: Sequence[OpenCall]) -> tuple[list[Result], list[ModelRequestPart]]:
    """One result for each call, in the calls' order, and the other parts. A result with no call becomes a prompt."""
    given: defaultdict[str, deque[Result]] = defaultdict(deque)
    others: list[ModelRequestPart] = []
    for part in parts:
        if is_result(part):
            given[part.tool_call_id].append(_result(part))
        else:
            others.append(_prompt(part) if isinstance(part, UserPromptPart) else part)
    results: list[Result] = []
    for stored_id, id, name in calls:
        waiting = given[stored_id]
        result = waiting.popleft() if waiting else ToolReturnPart(name, values.NO_RESULT, id, outcome="failed")
        same = (result.tool_call_id, result.tool_name) == (id, name)
        results.append(result if same else replace(result, tool_call_id=id, tool_name=name))
    return results, [*(as_prompt(each) for left in given.values() for each in left), *others]


def as_prompt(result: Result) -> UserPromptPart:
    if isinstance(result, RetryPromptPart):
        return UserPromptPart(f"[The error of {values.tool_name(result.tool_name or '')}:]\n{result.model_response()}")
    kind = "result" if result.outcome == "success" else "error"
    text = f"[The {kind} of {values.tool_name(result.tool_name)}:]\n{result.model_response_str(wrap_if_error=False)}"
    return UserPromptPart([text, *result.files] if result.files else text)


def files_apart(results: list[Result], *, only_errors: bool) -> tuple[list[Result], list[UserPromptPart]]:
    """The results with only their text, and prompts that hold their files."""
    results, prompts = list(results), []
    for at, result in enumerate(results):
        if isinstance(result, ToolReturnPart) and not (only_errors and result.outcome == "success") and result.files:
            text = values.text_or(result.model_response_str(wrap_if_error=False), "[Its files follow.]")
            results[at] = replace(result, content=text)
            prompts.append(UserPromptPart([f"[The files that {result.tool_name} gave:]", *result.files]))
    return results, prompts


def ending_in_text(part: ModelRequestPart) -> ModelRequestPart:
    """Bedrock takes no cache mark after most documents, so pydantic-ai would move one while it is the last block."""
    if isinstance(part, UserPromptPart) and isinstance(last := part.content[-1], BinaryContent) and last.is_document:
        return replace(part, content=[*part.content, "[The end of the file.]"])
    return part


def as_one_prompt(parts: Sequence[ModelRequestPart]) -> list[ModelRequestPart]:
    prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
    if len(prompts) < 2:
        return list(parts)
    items: list[Any] = [item for each in prompts for item in ([each] if isinstance(each, str) else each)]
    joined = UserPromptPart("\n\n".join(items) if all(isinstance(item, str) for item in items) else items)
    return [*(part for part in parts if not isinstance(part, UserPromptPart)), joined]


def _prompt(part: UserPromptPart) -> UserPromptPart:
    if isinstance(part.content, str):
        content: Any = values.text_or(part.content, values.EMPTY_PROMPT)
    else:
        content = _visible(part.content) or values.EMPTY_PROMPT
    return part if content == part.content else replace(part, content=content)


def _result(part: Result) -> Result:
    content: Any = part.content
    if isinstance(content, str) or content is None:
        content = values.text_or(content or "", values.EMPTY_RESULT)
    elif isinstance(content, list) and any(isinstance(item, BinaryContent) for item in content):
        content = _visible(content)
    else:
        content = values.well_formed(content)
    return part if content is part.content else replace(part, content=content)


def _visible(items: Sequence[Any]) -> list[Any]:
    return [values.well_formed(item) for item in items if not (isinstance(item, str) and values.is_blank(item))]
