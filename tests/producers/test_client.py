import asyncio
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import perdure
from apps import tasks
from perdure import (
    AsyncClient,
    Client,
    Conflict,
    InvalidInput,
    NeedsAttention,
    NotFound,
    PerdureError,
    Retry,
    RunFailed,
    StoreUnavailable,
    Transient,
    WaitTimeout,
    tool,
)
from support import eventually, ledger


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_one_key_from_20_processes_gives_one_run_and_one_message(site):
    forker = multiprocessing.get_context("fork")
    barrier = forker.Barrier(20)
    site.client.pending()  # the children inherit a client that is in use

    def submit():
        barrier.wait()
        ledger.write("submitted", run=site.client.submit("chat", "hello", session="s", key="ticket").id)

    processes = [forker.Process(target=submit) for _ in range(20)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    (run,) = site.client.pending()
    assert [entry["run"] for entry in ledger.entries()] == [run.id] * 20
    assert [message.content for message in site.client.session("s").messages()] == ["hello"]


def test_a_key_names_one_piece_of_work(both):
    run = both.client.enqueue("t", {"a": 1, "b": 2}, key="k", session="s")
    assert both.client.enqueue("t", {"b": 2, "a": 1}, key="k", session="s") == run
    for task, arguments, session in [("u", {"a": 1, "b": 2}, "s"), ("t", {}, "s"), ("t", {"a": 1, "b": 2}, None)]:
        with pytest.raises(Conflict, match=run.id):
            both.client.enqueue(task, arguments, key="k", session=session)
    assert Client(both.url, namespace="other").enqueue("u", key="k") != run
    assert len(both.client.pending()) == 1


def test_any_text_is_a_session_id_or_a_key(site):
    texts = ["", " ", "a:b", "a", "{a}", "*", "\x00", "\n", "\udc80", "é", "e\u0301", "'; DROP--", "x" * 100_000]
    runs = [site.client.submit("a", f"prompt {n}", session=text, key=text) for n, text in enumerate(texts)]
    assert [run.info().session_id for run in runs] == texts
    for n, text in enumerate(texts):
        assert [message.content for message in site.client.session(text).messages()] == [f"prompt {n}"]
    assert max(map(len, site.raw.keys())) < 100


def test_inputs_to_a_busy_session_run_in_order_across_workers(site):
    site.worker("--processes", 2)
    site.worker()
    runs = [site.client.enqueue("note", {"what": str(n), "gate": "go"}, session="s") for n in range(60)]
    eventually(ledger.entries)
    assert (runs[5].status(), runs[5].info().behind) == ("queued", runs[0].id)
    ledger.open_gate()
    runs[-1].result(30)
    assert ledger.order() == [str(n) for n in range(60)]


def test_a_waiting_client_is_told_when_its_run_parks(site):
    @tool(retry=Retry(1))
    def flaky():
        ledger.pass_gate()
        raise Transient("the bank is closed")

    site.serve(tasks=[flaky])
    run = site.client.enqueue("flaky")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run.result)
        eventually(lambda: site.raw.pubsub_channels(site.key("changed", "*")))
        ledger.open_gate()
        with pytest.raises(NeedsAttention, match=f"the bank is closed.*perdure parked retry {run.id}"):
            waiting.result(30)


def test_a_timeout_says_when_no_worker_serves_the_queue(both):
    with pytest.raises(WaitTimeout, match="no worker serves queue 'gpu'") as raised:
        both.client.enqueue("note", queue="gpu").result(0.01)
    assert isinstance(raised.value, TimeoutError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_retried_run_waits_for_its_turn(both):
    both.serve(tasks=[tasks.fail, tasks.note])
    failed = both.client.enqueue("fail", session="s")
    busy = both.client.enqueue("note", {"gate": "fixed"}, session="s")
    with pytest.raises(RunFailed, match="out of paper"):
        failed.result(30)
    failed.retry()
    assert failed.info().behind == busy.id
    ledger.open_gate("fixed")
    assert failed.result(30) == "fixed"
    with pytest.raises(Conflict, match="is done"):
        failed.retry()


def test_the_async_client_serves_many_waiters_over_two_connections(site):
    async def main():
        async with AsyncClient(site.url) as client:
            runs = await asyncio.gather(*(client.enqueue("note", {"what": str(n)}) for n in range(300)))
            results = asyncio.gather(*(client.run(run.id).result(60) for run in runs))
            assert len(await client.pending()) == 300
            await asyncio.to_thread(eventually, lambda: len(site.raw.pubsub_channels()) == 300)
            assert len(site.raw.client_list()) == 3
            site.serve(tasks=[tasks.note])
            assert await results == [f"{n} 1" for n in range(300)]
            assert await runs[0].status() == "done"
            assert await client.session("none").messages() == await client.session("none").retry() == []

    asyncio.run(main())


@pytest.mark.parametrize(
    "names", [("Client", "AsyncClient"), ("Run", "AsyncRun"), ("Session", "AsyncSession"), ("Batch", "AsyncBatch")]
)
def test_the_two_clients_have_the_same_methods(names):
    blocking, awaited = ({name for name in dir(getattr(perdure, kind)) if name[0] != "_"} for kind in names)
    assert blocking == awaited


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("arguments", "options", "fix"),
    [
        ([1], {}, "pass a mapping"),
        ({"a": object()}, {}, "type object"),
        ({"a": b"x"}, {}, "encoded as text"),
        (nested(200), {}, "100 levels"),
        ({"a": "x" * 17_000_000}, {}, "pass a reference"),
        ({}, {"delay": -1}, "0 seconds or more"),
        ({}, {"delay": "soon"}, "number of seconds"),
        ({}, {"at": datetime(2030, 1, 1)}, "time zone"),
        ({}, {"at": datetime(2030, 1, 1, tzinfo=UTC), "delay": 1}, "one of them"),
        ({}, {"queue": "a b"}, "letters, digits"),
        ({}, {"session": 42}, "pass a str"),
        ({}, {"metadata": {"a": "x" * 70_000}}, "64 KiB"),
        ({}, {"sesion": "s"}, "no option 'sesion'"),
    ],
    ids=range(13),
)
def test_a_bad_submission_names_its_fix_and_stores_nothing(memory, arguments, options, fix):
    with pytest.raises(InvalidInput, match=fix):
        memory.client.enqueue("t", arguments, **options)
    assert memory.admin.doctor().sessions == 0


@pytest.mark.parametrize("run_id", ["run_" + "0" * 20, "", "*", None])
def test_an_unknown_run_is_not_found(memory, run_id):
    run = memory.client.run(run_id)
    for ask in (run.status, run.result, run.retry):
        with pytest.raises(NotFound, match="namespace"):
            ask()


@pytest.mark.parametrize("url", ["localhost:6379", "http://127.0.0.1", "redis://:hunter2@127.0.0.1:port", "", 7])
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidInput, match="redis://HOST") as raised:
        Client(url)
    assert "hunter2" not in str(raised.value)


def test_a_client_with_no_url_starts_no_server(tmp_path):
    with pytest.raises(StoreUnavailable, match="PERDURE_URL"):
        Client()
    assert list(tmp_path.iterdir()) == []


def test_every_exported_error_is_a_perdure_error():
    exported = [getattr(perdure, name) for name in perdure.__all__]
    errors = [kind for kind in exported if isinstance(kind, type) and issubclass(kind, Exception)]
    assert len(errors) > 10 and all(issubclass(kind, PerdureError) for kind in errors)


def test_producers_load_no_model_library():
    program = "import sys; from perdure import Admin, Agent, AsyncClient, Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "perdure.producers.client" in loaded
    assert not {"pydantic_ai", "openai", "anthropic", "fakeredis"} & set(loaded)
