"""Each library under an agent's request: its retries, timeouts, threads, errors and keys."""

import asyncio
import socket
import sys
import traceback

import pytest
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from urllib3 import HTTPConnectionPool

from perdure.consumers.llm import models
from perdure.consumers.llm.clients import access
from perdure.consumers.llm.clients.supervision import supervised
from support.wires import WIRES, Answer, HttpError, Stream, WireServer, clients, retrying
from support.wires.judging import Judge, noting_timeouts, read

each_wire = pytest.mark.parametrize("wire", WIRES)


def judged(server, *entries, model=None, **options):
    async def main():
        judge = Judge(server, model, **options)
        return [await judge.of(entry) for entry in entries]

    return asyncio.run(main())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def threads_in_boto():
    stacks = [traceback.walk_stack(frame) for frame in sys._current_frames().values()]
    return sum(any("/botocore/" in frame.f_code.co_filename for frame, _ in stack) for stack in stacks)


@each_wire
def test_a_client_that_was_built_to_retry_does_not(wire):
    """`Judge` counts the requests."""
    statuses = {408: "passing", 413: "too long", 424: "passing", 429: "passing", 498: "passing", 500: "passing"}
    statuses |= {400: "rejected", 402: "quota", 404: "rejected", 529: "passing"}
    bodies = [None, b"<html>From a proxy</html>", b"[1]", b"\xff\xfe"]
    with WireServer(wire) as server:
        errors = [HttpError(status, body=body) for status in statuses for body in bodies]
        results = judged(server, *errors, Stream([], ending="break"), model=retrying.model(wire, server.url))
    assert [each.kind for each in results] == [*(statuses[error.status] for error in errors), "passing"]
    assert [each.error.status_code for each in results[:-1]] == [error.status for error in errors]


@each_wire
def test_a_refused_connection_is_retried_by_perdure(wire):

    async def main(model):
        with supervised(model, {}, 60):
            await read(model, max_retries=0)

    with socket.socket() as reserved:  # it does not listen
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ModelConnectionError):
            asyncio.run(main(retrying.model(wire, f"http://127.0.0.1:{reserved.getsockname()[1]}")))


def test_boto_does_not_slow_down_after_it_was_throttled():
    with WireServer("bedrock") as server:
        model = retrying.model("bedrock", server.url, mode="adaptive")
        handlers = model.client.meta.events._emitter._handlers.prefix_search("before-send.bedrock-runtime.Converse")
        [limiter] = [each.__self__ for each in handlers if "RateLimiter" in repr(each)]
        results = judged(server, HttpError(429), HttpError(429), "Whole.", model=model)
    assert ([each.kind for each in results], limiter._enabled) == (["passing", "passing", "whole"], False)


@each_wire
def test_pings_are_life_and_silence_is_a_stall(wire):
    async def main(server):
        model = retrying.model(wire, server.url)
        await Judge(server, model).of("The library is loaded now.")
        alive = await Judge(server, model, stall_timeout=1).of(Answer("Whole.", pings=1.3))
        silent = await Judge(server, model, stall_timeout=0.1).of(Answer("Half of it", cut=2, ending="stall"))
        endless = await Judge(server, model, timeout=0.3).of(Answer("Half of it", cut=2, ending="pings"))
        await until(lambda: not server.open_requests and not threads_in_boto())
        return alive, silent, endless

    with WireServer(wire) as server:
        alive, silent, endless = asyncio.run(main(server))
    assert alive[:2] == ("whole", "Whole.")
    assert (silent.kind, str(silent.error)) == ("passing", "the model's stream stalled for 0.1 s")
    assert (endless.kind, str(endless.error)) == ("passing", "the model request passed its deadline of 0.3 s")


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "bedrock"])
def test_a_default_timeout_yields_to_the_deadline_and_a_chosen_one_does_not(wire):
    async def main(server, model):
        timeouts = noting_timeouts(model)
        await Judge(server, model, timeout=5000).of("ok")
        await Judge(server, model, timeout=5000, model_settings={"timeout": 60}).of("ok")
        return timeouts()

    with WireServer(wire) as server:
        assert asyncio.run(main(server, server.model())) == [5000, 60]
        assert asyncio.run(main(server, retrying.model(wire, server.url))) == [None if wire == "google" else 5000, 60]
    if wire == "google":
        assert server.requests[0].headers["x-server-timeout"] == "5000"


def test_botos_default_timeout_yields_to_the_deadline_and_a_chosen_one_does_not(monkeypatch):
    timeouts, send = [], HTTPConnectionPool._make_request

    def noting(*args, timeout, **more):
        timeouts.append(timeout.read_timeout)
        return send(*args, timeout=timeout, **more)

    monkeypatch.setattr(HTTPConnectionPool, "_make_request", noting)
    with WireServer("bedrock") as server:
        built = [server.model(), retrying.model("bedrock", server.url)]
        monkeypatch.setenv("AWS_READ_TIMEOUT", "77")
        for model in [*built, server.model()]:
            judged(server, "ok", model=model, timeout=5000)
    assert timeouts == [5000, 5000, 77]


@pytest.mark.parametrize("has_headers", [False, True])
def test_bedrocks_threads_are_not_shared_and_end_with_their_requests(has_headers):
    """There are more requests than anyio has threads, and than boto keeps connections."""

    class Mute(WireServer):
        async def _answer(self, request, reader, writer):
            await (super()._answer(request, reader, writer) if has_headers else reader.read())

    async def main(server):
        judge = Judge(server)
        requests = [asyncio.create_task(judge.of(Answer("Half", cut=2, ending="stall"))) for _ in range(45)]
        await until(lambda: server.open_requests == threads_in_boto() == 45)
        for request in requests:
            request.cancel()
        await asyncio.wait(requests)
        await until(lambda: server.open_requests == threads_in_boto() == 0)

    with Mute("bedrock") as server:
        asyncio.run(main(server))
    assert len(server.requests) == 45


@each_wire
def test_a_key_tells_accounts_apart_and_is_in_no_traceback(wire):
    keys = ["key-of-customer-a", "key-of-customer-a", "key-of-customer-b"]
    with WireServer(wire) as server:
        first, same, other = (server.model(key=key) for key in keys)
        assert models.identity_of(first) == models.identity_of(same) != models.identity_of(other)
        quoting = HttpError(401, f"{keys[0]} is wrong")
        for result in judged(server, quoting, Answer("Half of it", cut=2, error=quoting), model=FallbackModel(first)):
            assert keys[0] not in "".join(traceback.format_exception(result.error))


def test_an_error_of_the_apps_own_model_is_left_as_it_is():
    async def broken(messages, info):
        raise KeyError("mine")
        yield

    async def main(model):
        with supervised(model, {}, 60):
            await read(model)

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(main(FunctionModel(stream_function=broken)))


def test_the_apps_own_use_of_its_boto_client_still_retries():
    with WireServer("bedrock") as server:
        model = server.model()
        assert judged(server, HttpError(503), model=model)[0].kind == "passing"
        server.play([HttpError(503), "ok"])
        assert asyncio.run(read(model)).text == "ok"


def test_bedrocks_api_keys_tell_accounts_apart():
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    keys = ["key-of-customer-a", "key-of-customer-b"]
    with WireServer("bedrock") as server:
        clients.isolate(server.url)
        providers = [BedrockProvider(api_key=key, base_url=server.url, region_name="us-east-1") for key in keys]
        first, other = (BedrockConverseModel("m", provider=provider) for provider in providers)
    assert models.identity_of(first) != models.identity_of(other)
    assert access.secrets_of(first) == keys[:1]
