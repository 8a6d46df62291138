"""A response that the library would raise for is not stored, since every retry would meet it again."""

from typing import Any

from agents import ItemHelpers, MessageOutputItem, ModelBehaviorError
from agents.run_internal.turn_resolution import process_model_response

from perdure.consumers.harnesses.base import VOUCHED, Response
from perdure.consumers.harnesses.openai_agents import responses, tools
from perdure.consumers.harnesses.openai_agents.scope import Scope
from perdure.consumers.llm import judgement

_ERROR_CHARS = 2000


def check(scope: Scope, request: dict[str, Any], response: Response) -> None:
    has_acted = response.finish_reason == VOUCHED
    if scope.is_answered_for or not (has_acted or judgement.ending_of(response.finish_reason) == "whole"):
        return
    try:
        _check_ids(scope, response)
        _read(scope, request, response)
    except ModelBehaviorError as error:
        # A hosted tool has acted, so only a person may have the request made again.
        raise (judgement.Hopeless if has_acted else judgement.Unusable)(str(error)[:_ERROR_CHARS]) from None


def _check_ids(scope: Scope, response: Response) -> None:
    calls = dict(scope.earlier_calls)
    for call in response.calls:
        if not call.id or calls.setdefault(call.id, call) != call:
            raise ModelBehaviorError("the model gave a call no id, or the id of another call")


def _read(scope: Scope, request: dict[str, Any], response: Response) -> None:
    """As the library will, short of making any call."""
    schema, handlers = request["output_schema"], scope.options.get("error_handlers") or {}
    read = process_model_response(
        agent=scope.agent,
        all_tools=request["tools"] + tools.stand_ins(scope, response, request["tools"], request["handoffs"]),
        response=responses.to_library(response),
        output_schema=schema,
        handoffs=request["handoffs"],
        run_config=scope.options.get("run_config"),
        server_managed_input_items=ItemHelpers.input_to_new_input_list(request["input"]),
    )
    messages = [item.raw_item for item in read.new_items if isinstance(item, MessageOutputItem)]
    if read.has_tools_or_approvals_to_run() or not messages:
        return
    if refusal := ItemHelpers.extract_refusal(messages[-1]):
        if not handlers.get("model_refusal"):
            raise judgement.Hopeless(f"the model refused: {refusal[:_ERROR_CHARS]}")
    elif schema and not schema.is_plain_text() and not handlers.get("invalid_final_output"):
        text = ItemHelpers.extract_text(messages[-1])
        if text and response.data["end_turn"] is not False:
            schema.validate_json(text)
