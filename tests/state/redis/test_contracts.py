"""Facts about the libraries and the server that the code relies on. test_rq.py has those about RQ."""

import asyncio

import pytest
import redis
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest

from perdure.testing import Fault


def test_a_full_server_refuses_a_script_whole_unless_it_allows_oom(site):
    site.raw.config_set("maxmemory", 1)
    body = "\nredis.call('DEL', 'other') redis.call('SET', 'key', 1)"
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        site.raw.eval("#!lua" + body, 0)
    assert site.raw.get("key") is None
    site.raw.eval("#!lua flags=allow-oom" + body, 0)
    assert site.raw.get("key") == b"1"


def test_the_servers_json_holds_times_in_milliseconds_but_not_users_data(site):
    program = "return cjson.encode(cjson.decode(ARGV[1]))"
    assert site.raw.eval(program, 0, "[7289654399999]") == b"[7289654399999]"
    assert site.raw.eval(program, 0, "[0.1234567890123456]") != b"[0.1234567890123456]"


def request(name, **settings):
    async def stream():
        async with model_request_stream(name, [ModelRequest.user_text_prompt("hi")], model_settings=settings) as events:
            async for _ in events:
                pass
            return events.get()

    return asyncio.run(stream())


def test_pydantic_ai_takes_a_truncated_chat_stream_for_complete(memory):
    memory.model(["one two"]).inject(Fault.truncate())
    assert request("openai-chat:scripted").state == "complete"


def test_provider_libraries_retry_by_themselves_unless_told_not_to(memory):
    model = memory.model()
    model.inject(Fault.status(429, retry_after=0.01))
    assert request("openai-chat:scripted").text == "ok"
    model.inject(Fault.status(429, retry_after=0.01))
    with pytest.raises(Exception, match="429"):
        request("openai-chat:scripted", max_retries=0)


def test_a_task_shows_what_it_waits_for():
    async def main():
        inner = asyncio.get_running_loop().create_future()

        async def wait():
            await asyncio.gather(inner)

        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        assert task._fut_waiter._children == [inner]
        task.cancel()

    asyncio.run(main())
