"""Every ordinary callable works, or is refused when the app is built. What is bound to it stays hidden and fixed."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, Field, SecretStr, ValidationError

from apps.callables import KINDS, TOKEN, Shop, add, add_to, counting, wrapping
from perdure import (
    Agent,
    App,
    Context,
    Done,
    Hooks,
    InvalidInput,
    MCPServer,
    NeedsAttention,
    NotDone,
    RunFailed,
    Schedule,
    Tool,
    ToolError,
    tool,
)
from perdure.consumers.definitions.agent import OUTPUT_TOOL
from perdure.consumers.definitions.callback_binding import CallbackBinding
from perdure.consumers.definitions.hooks import ask
from perdure.consumers.definitions.signature import BadArguments
from perdure.state.common import checks
from perdure.state.common.redaction import error_text
from perdure.testing import Reply
from support import eventually, ledger

MODEL = "openai-chat:scripted"


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_given_a_calls_values_by_name(kind):
    """This is how a key, an approval, a reconciler and a compensation are called."""
    args, kwargs = CallbackBinding(KINDS[kind], ["w", "x"], "key=", {}).arrange({"w": 0, "x": 2}, None)
    with ThreadPoolExecutor(1) as threads:
        assert asyncio.run(ask(threads, KINDS[kind], *args, **kwargs)) == 3
    assert "x" in tool(KINDS[kind], name=kind).signature.json_schema["required"]


def bare(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: App(tasks=[lambda x: x]), "A lambda has no name"),
        (lambda: App(tasks=[bare]), "give that @functools.wraps"),
        (lambda: App(tasks=[max]), "does not say what its parameters are"),
        (lambda: App(tasks=[Shop.method]), "nothing bound to `self`"),
        (lambda: App(tasks=[Shop.decorated]), "nothing bound to `self`"),
        (lambda: App(tasks=[Shop().dispatched]), "call it from a function of your own"),
        (lambda: App(tasks=[partial(add, token=TOKEN)]), "unexpected keyword argument 'token'"),
        (lambda: App(tasks=[partial(add, 1, 2, TOKEN)]), "too many positional"),
        (lambda: App(tasks=[add_to]), "cannot be found"),
        (lambda: tool(classmethod(add)), "A classmethod cannot be called"),
        (lambda: App(tasks=[tool(add, key=max)]), "key= of add does not say"),
        (lambda: App(tasks=[tool(add, approval=counting)]), "approval= of add is a generator"),
        (lambda: App(tasks=[tool(add, reconcile=partial(add_to, TOKEN))]), "'z', which nothing fills"),
        (lambda: Agent("a", MODEL, instructions=lambda: "hi"), r"cannot be called with \(ctx\)"),
        (lambda: Agent("a", MODEL, hooks=Hooks(before_model=Shop().of_class)), "before_model= of a cannot be called"),
        (lambda: App([Agent("a", MODEL, tools=[add], hooks=Hooks(after_tool=add))]), "after_tool= cannot be called"),
    ],
)
def test_the_rest_is_refused_when_the_app_is_built(build, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        build()
    assert TOKEN not in str(refusal.value)


def balance(tenant: str, account: str, token: str = "", **more):
    """Read a balance.

    Args:
        account: Its number.
        token: The bank's.
    """
    if account == "closed":
        raise ToolError(f"The bank refused {token}")
    return [tenant, account, token == TOKEN, more]


def test_bound_values_reach_no_model_and_cannot_be_replaced(site, caplog):
    calls = [{"account": "7"}, {"account": "closed"}]
    calls += [{"account": "7", name: "evil"} for name in ("tenant", "token", "region")]
    model = site.model([Reply(calls=[("balance", arguments) for arguments in calls]), "done"])
    bound = partial(balance, "acme", token=TOKEN, region="eu")
    site.serve(agents=[Agent("a", MODEL, tools=[bound])])
    run = site.client.submit("a", "go")
    assert run.result(60) == "done"
    (offered,) = [each["function"] for each in model.requests[0].body["tools"]]
    assert (offered["name"], offered["description"]) == ("balance", "Read a balance.")
    assert offered["parameters"]["properties"] == {"account": {"type": "string", "description": "Its number."}}
    good, failed, *refused = model.requests[1].results
    assert json.loads(good) == ["acme", "7", True, {"region": "eu"}]
    assert "The bank refused ***" in failed
    assert ["Extra inputs are not permitted" in result for result in refused] == [True] * 3
    seen = [[request.body for request in model.requests], site.events(run), caplog.text, tool(bound)]
    assert TOKEN not in repr(seen)


def test_callbacks_get_a_tools_bound_values_and_keep_their_own(site):
    def pay(tenant, cents: int, token: str):
        raise ConnectionError

    def check(tenant, token, cents, **rest):
        return Done([tenant, token == TOKEN, cents, rest])

    original = tool(
        pay, approval=True, key=lambda tenant, cents: f"{tenant} {cents}", reconcile=partial(check, cents=0)
    )
    site.serve(tasks=[partial(original, "acme", token=TOKEN)])
    run = site.client.enqueue("pay", {"cents": 5})
    (request,) = eventually(site.client.approvals)
    assert request.arguments == {"cents": 5}
    site.client.approve(request.id)
    assert site.reaches(run, "done") and run.result(30) == ["acme", True, 0, {}]
    assert TOKEN not in repr(site.events(run))


def test_a_decorated_method_keeps_its_policy_and_binds_its_callbacks(site):
    class Bank:
        def __init__(self, name):
            self.name = name

        def check(self, cents):
            return Done(f"{self.name} has {cents}")

        @tool(reconcile=check, timeout=7)
        def pay(self, cents: int):
            raise ConnectionError

    assert isinstance(Bank("a").pay, Tool) and Tool(wrapping(Bank("a").pay)).timeout == 7
    site.serve(tasks=[Bank("north").pay])
    run = site.client.enqueue("pay", {"cents": 5})
    assert site.reaches(run, "done") and run.result(30) == "north has 5"


def test_a_partial_is_found_as_a_target_and_gets_the_context(site):
    child, shop = partial(add, y=5), Shop()

    def step(y, ctx, x):
        return [ctx.attempt, x + y]

    @tool(replay="safe")
    async def flow(ctx: Context):
        return [
            await ctx.call("child", child, {"x": 1}),
            await ctx.call("object", shop, {"x": 1}),
            await ctx.step("filled", partial(step, 1), 2),
            await ctx.step("bound", partial(step, 1, ctx=ctx, x=3)),
        ]

    site.serve(tasks=[flow, child, shop], schedules=[Schedule("s", "0 0 1 1 *", child, {"x": 1})])
    assert site.client.enqueue("flow").result(30) == [6, 2, [1, 3], [1, 4]]


def test_hooks_and_keys_may_be_partials_and_objects(site):
    class Mark:
        async def __call__(self, ctx, name, arguments, result):
            return f"{result}!"

    def cap(most, ctx, name, arguments):
        return {"x": min(most, arguments["x"])}

    def note(x: int):
        ledger.write("note")
        return x

    site.model(lambda request: request.results[0] if request.results else Reply(calls=[("note", {"x": 9})]))
    keyed = tool(note, key=partial(lambda prefix, x: f"{prefix} {x}", "k"))
    site.serve(agents=[Agent("a", MODEL, tools=[keyed], hooks=Hooks(before_tool=partial(cap, 2), after_tool=Mark()))])
    assert [site.client.submit("a", "go").result(60) for _ in range(2)] == ["2!", "2!"]
    assert ledger.count("note") == 1


def test_defaults_that_are_secrets_or_objects_are_used_and_shown_nowhere(site, recwarn):
    class Login(BaseModel):
        password: SecretStr = "nested-default"

    locks, secret, field = [threading.Lock()], SecretStr(TOKEN), Field(default=SecretStr(TOKEN))

    def use(
        held=locks, /, a: SecretStr = secret, b: SecretStr | None = TOKEN, c: SecretStr = field, d=locks, n: int = 1
    ):
        return [held is locks, d is locks, a.get_secret_value() == b == c.get_secret_value() == TOKEN]

    def login(login: Login): ...

    schemas = [tool(each).signature.json_schema for each in (use, login)]
    assert [name for name, each in schemas[0]["properties"].items() if "default" in each] == ["n"]
    assert "nested-default" not in str(schemas)
    # The collector may find an earlier test's socket at any time.
    assert [str(each.message) for each in recwarn if each.category is not ResourceWarning] == []
    site.serve(tasks=[tool(use, approval=True)])
    run = site.client.enqueue("use")
    (request,) = eventually(site.client.approvals)
    assert request.arguments == {"n": 1}
    site.client.approve(request.id)
    assert run.result(30) == [True] * 3


@pytest.mark.parametrize("error", [ValueError, KeyError])
def test_a_validators_message_does_not_echo_a_secret(error):
    def refuse(value):
        raise error(f"{value!r} has expired")

    def login(password: Annotated[SecretStr, BeforeValidator(refuse)]): ...

    with pytest.raises(BadArguments, match=r"\*\*\*.* has expired"):
        tool(login).signature.validate({"password": "swordfish"})


def test_a_failed_task_does_not_show_what_was_bound(site, caplog):
    def fetch(headers):
        raise RuntimeError(f"401 for {headers}")

    site.serve(tasks=[tool(partial(fetch, headers={"X-Key": "header-value-1"}), replay="safe")])
    with pytest.raises(RunFailed, match=r"401 for \{'X-Key': '\*\*\*'\}"):
        site.client.enqueue("fetch").result(30)
    assert "401 for" in caplog.text and "header-value-1" not in caplog.text


def test_short_secrets_and_those_of_mcp_servers_are_hidden():
    App(tasks=[partial(balance, "wxyz", token="zq7x1", pin=SecretStr("9q7z"))])
    MCPServer("crm", url="http://127.0.0.1:9", headers={"X-Api-Key": "key-of-the-crm", "Accept": "text/x-crm"})
    text = error_text(KeyError("wxyz zq7x1 9q7z key-of-the-crm text/x-crm"))
    assert text == "KeyError: 'wxyz *** *** *** text/x-crm'"


def test_secrets_in_bound_settings_are_hidden_and_a_bound_corpus_is_not():
    class Settings(BaseModel):
        bank: SecretStr

    corpus = [f"document {n:04}" for n in range(5000)]
    App(tasks=[partial(balance, corpus, settings=Settings(bank="key-of-the-bank"), shop=Shop("key-of-the-shop"))])
    assert error_text(KeyError("key-of-the-bank key-of-the-shop document 4999")) == "KeyError: '*** *** document 4999'"


def test_a_validation_error_in_a_tool_does_not_quote_its_input():
    class Login(BaseModel):
        user: str
        password: SecretStr = Field(min_length=12)

    with pytest.raises(ValidationError) as raised:
        Login(password="swordfish")
    text = error_text(raised.value)
    assert "Field required" in text and "at least 12" in text and "swordfish" not in text


def test_an_output_type_shows_the_model_no_secret_default(site):
    class Answer(BaseModel):
        token: SecretStr = "default-of-the-answer"

    model = site.model([Reply(calls=[(OUTPUT_TOOL, {})])])
    site.serve(agents=[Agent("a", MODEL, output_type=Answer)])
    site.client.submit("a", "go").result(60)
    (offered,) = model.requests[0].body["tools"]
    assert "token" in str(offered) and "default-of-the-answer" not in str(offered)


def test_a_step_does_not_take_the_reconciler_of_a_tool_in_a_partial(site):
    """It would be asked without the bound tenant, and its "not done" would pay again."""

    @tool(reconcile=lambda tenant="other": NotDone(), settle=0)
    def pay(tenant):
        ledger.write("pay")
        raise ConnectionError

    @tool(replay="safe")
    async def flow(ctx: Context):
        await ctx.step("pay", partial(pay, tenant="acme"))

    site.serve(tasks=[flow])
    with pytest.raises(NeedsAttention):
        site.client.enqueue("flow").result(30)
    assert ledger.count("pay") == 1


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (partial(add, y="swordfish"), "<function add>"),
        (Shop("swordfish").method, "<function method>"),
        ([Shop("swordfish"), 1.5], "[<Shop>, 1.5]"),
        ({"user": "ann", "password": "swordfish"}, "{'user': 'ann', 'password': ***}"),
        ("redis://ann:" + "swordfish" * 10 + "@host", "'redis://ann:***@host'"),
        (Hooks(on_end=partial(add, y="swordfish")), "<Hooks>"),
        (b"swordfish", "<bytes>"),
        (tool(add), "<Tool add>"),
    ],
    ids=range(8),
)
def test_a_value_in_a_message_is_shown_without_its_secrets(value, shown):
    assert checks.brief(value) == shown
