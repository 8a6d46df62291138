"""An exception's traceback is in the log and in the evidence, and nowhere else."""

import io
import logging
import os
import uuid
from dataclasses import dataclass
from functools import partial

import pytest
from pydantic import SecretStr

from perdure import Agent, Context, Hooks, Retry, RunFailed, ToolError, tool
from perdure.consumers.execution import tracebacks
from perdure.state.common.redaction import redact
from perdure.testing import Reply, fake_model
from support import eventually


def look_up():
    return {}["order"]


def broken(*_):
    return look_up()


def no_arguments():
    return look_up()


@pytest.fixture
def logged():
    records, logger, handler = [], logging.getLogger("perdure.step"), logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)
    yield lambda: [text for record in records if "Traceback" in (text := record.getMessage())]
    logger.removeHandler(handler)


def assert_is_traceback(text, first):
    lines = text[text.index("Traceback (most recent call last):") :].splitlines()
    assert lines[1].startswith(f'  File "{__file__}"') and lines[1].endswith(f"in {first}")
    assert lines[-2:] == ['    return {}["order"]', "KeyError: 'order'"]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_uncertain_call_keeps_its_output_apart(both, logged, is_async):
    def pay(ctx: Context):
        ctx.output("so far")
        look_up()

    async def pay_async(ctx: Context):
        pay(ctx)

    function = pay_async if is_async else pay
    both.serve(tasks=[function])
    both.reaches(both.client.enqueue(function.__name__), "uncertain")
    (step,), (line,) = both.admin.uncertain(), logged()
    assert step.output == "so far" and "Traceback" not in step.error + step.waits_for
    for text in (step.traceback, line):
        assert_is_traceback(text, function.__name__)


def test_a_failed_task_has_it_and_its_error_does_not(memory):
    memory.serve(tasks=[tool(no_arguments, replay="safe")])
    run = memory.client.enqueue("no_arguments")
    with pytest.raises(RunFailed) as failure:
        run.result(30)
    assert failure.value.reason == "KeyError: 'order'"
    assert_is_traceback(run.info().steps[0].traceback, "no_arguments")


@pytest.mark.parametrize("policy", [{"replay": "safe"}, {"on_uncertain": "report"}])
def test_a_model_is_not_shown_it(memory, policy):
    model = fake_model(lambda request: "|".join(request.results) or Reply(calls=[("no_arguments", {})]))
    memory.serve(agents=[Agent("a", model, tools=[tool(no_arguments, **policy)])])
    run = memory.client.submit("a", "go")
    shown = run.result(30)
    assert "KeyError: 'order'" in shown and "look_up" not in shown
    (stored,) = [entry.traceback for entry in memory.events(run) if entry.traceback]
    assert_is_traceback(stored, "no_arguments")


def test_a_step_and_its_workflow_each_have_their_own(memory, logged):
    @tool(replay="safe")
    async def workflow(ctx: Context):
        with pytest.raises(ToolError):
            await ctx.step("one", no_arguments, replay="safe")
        look_up()

    memory.serve(tasks=[workflow])
    run = memory.client.enqueue("workflow")
    memory.reaches(run, "failed")
    for entry, line, first in zip(memory.events(run, "aborted"), logged(), ["no_arguments", "workflow"], strict=True):
        assert_is_traceback(entry.traceback, first)
        assert_is_traceback(line, first)


def test_a_reconcilers_follows_the_calls(memory):
    def reconcile():
        look_up()

    memory.serve(tasks=[tool(no_arguments, reconcile=reconcile, retry=Retry(3, delay=0.001))])
    (step,) = memory.reaches(memory.client.enqueue("no_arguments"), "uncertain").steps
    own, reconcilers = step.traceback.split("\n\nIn its reconciler:\n")
    assert_is_traceback(own, "no_arguments")
    assert_is_traceback(reconcilers, "reconcile")


def test_a_parked_compensation_has_it(memory):
    @tool(replay="safe")
    async def workflow(ctx: Context):
        await ctx.call("charge", "charge", {})
        raise ToolError("no stock")

    charge = tool(lambda: 1, name="charge", compensate=tool(no_arguments, replay="safe"))
    memory.serve(tasks=[workflow, charge])
    memory.reaches(memory.client.enqueue("workflow"), "parked")
    assert_is_traceback(memory.admin.parked()[0].traceback, "no_arguments")


@pytest.mark.parametrize("hook", ["before_model", "after_model", "before_tool", "after_tool"])
def test_hooks(memory, logged, hook):
    model = fake_model([Reply(calls=[("note", {})]), "ok"])
    memory.serve(agents=[Agent("a", model, tools=[tool(lambda: 1, name="note")], hooks=Hooks(**{hook: broken}))])
    run = memory.client.submit("a", "go")
    memory.reaches(run, "failed" if "model" in hook else "done")
    stored = [entry.traceback for entry in memory.events(run) if entry.traceback]
    (line,) = logged()
    assert len(stored) == (hook != "after_tool")  # that call is done, and has no evidence
    for text in (line, *stored):
        assert "in broken" in text and 'return {}["order"]' in text and "threads.py" not in text


def test_it_has_causes_and_members_and_is_bounded_and_redacted():
    os.environ["BANK_TOKEN"] = "hunter2-hunter2"

    def recurse(depth):
        return recurse(depth - 1) if depth else look_up()

    try:
        try:
            recurse(500)
        except KeyError as error:
            member = ValueError("hunter2-hunter2\nforged line" + "x" * 100_000)
            raise ExceptionGroup("several", [member]) from error
    except ExceptionGroup as group:
        text = tracebacks.describe(group)
    assert text.index("KeyError: 'order'") < text.index("ValueError: ***") < text.index("ExceptionGroup: several")
    assert "frames are left out" in text and "in look_up" in text
    assert len(text) < 6000 and "\nforged" not in text and "ValueError: hunter2" not in text


def refuse(token):
    raise KeyError(token.get_secret_value() if isinstance(token, SecretStr) else token)


@dataclass
class Bank:
    token: SecretStr


WAYS_IN = {
    "bound": lambda ctx, secret: ctx.step("pay", partial(refuse, token=secret)),
    "argument": lambda ctx, secret: ctx.step("pay", refuse, SecretStr(secret)),
    "keyword": lambda ctx, secret: ctx.step("pay", lambda b: refuse(b.token), kwargs={"b": Bank(SecretStr(secret))}),
    "from a file": lambda ctx, secret: ctx.step("pay", partial(refuse, f"{secret}\n")),
    "stripped": lambda ctx, secret: ctx.step("pay", partial(lambda token: refuse(token.strip()), f"{secret}\n")),
    "deps": lambda ctx, _: ctx.step("pay", lambda: refuse(ctx.deps["bank"].token)),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_steps_secret_is_in_no_error(memory, logged, way):
    secret = uuid.uuid4().hex

    async def pay(ctx: Context):
        await WAYS_IN[way](ctx, secret)

    def lifespan():
        yield {"bank": Bank(SecretStr(secret))} if way == "deps" else None

    memory.serve(tasks=[tool(pay, replay="safe")], lifespan=lifespan)
    info = memory.reaches(memory.client.enqueue("pay"), "uncertain")
    memory.admin.export(file := io.BytesIO(), all=True)
    for text in (info.waits_for, *eventually(logged), file.getvalue().decode()):
        assert "KeyError: '***'" in text and secret not in text
    # A step's values are forgotten with it.
    eventually(lambda: (redact(secret) == secret) is (way != "deps"))
