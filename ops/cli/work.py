"""Commands that run steps. They import the worker only when they are used."""

from contextlib import suppress
from typing import Annotated

import typer

from perdure.consumers.worker.settings import Settings
from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Key, LogFormat, LogLevel, Namespace, Session, Url
from perdure.ops.cli.submit import print_result
from perdure.ops.telemetry import logs
from perdure.producers.background import wait
from perdure.producers.client import Client
from perdure.state.common.errors import Conflict, InvalidInput, StoreUnavailable
from perdure.state.queries import runs as run_queries
from perdure.state.redis.embedded import EmbeddedServer
from perdure.state.redis.store import Store

embedded = typer.Typer(help="The embedded Redis of this folder.", no_args_is_help=True)

_DEFAULTS = Settings()


def worker(
    app: Annotated[str | None, typer.Argument(metavar="MODULE:app", help="Default: PERDURE_APP.")] = None,
    processes: Annotated[int, typer.Option(help="Child processes.")] = _DEFAULTS.processes,
    concurrency: Annotated[int, typer.Option(help="Steps at once in each process.")] = _DEFAULTS.concurrency,
    queues: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="In priority order. Default: 'default', then all that the app declares."),
    ] = None,
    lease: Annotated[float, typer.Option(help="Seconds of silence before others take over.")] = _DEFAULTS.lease,
    drain: Annotated[float, typer.Option(help="Seconds that running steps get after SIGTERM.")] = _DEFAULTS.drain,
    unknown_grace: Annotated[
        float, typer.Option(help="Seconds that a step which no worker knows waits before it parks.")
    ] = _DEFAULTS.unknown_grace,
    name: Annotated[str | None, typer.Option(help="A name for logs and lists. Default: the host's.")] = None,
    burst: Annotated[bool, typer.Option("--burst", help="Stop when nothing is queued, due or running.")] = False,
    archive_after: Annotated[
        float, typer.Option(help="With PERDURE_ARCHIVE_URL: seconds that a session rests before it is archived.")
    ] = _DEFAULTS.archive_after,
    max_time: Annotated[float | None, typer.Option(help="Start to drain after this many seconds.")] = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    metrics_port: Annotated[int | None, typer.Option(help="Serve Prometheus metrics on this port.")] = None,
    metrics_host: Annotated[str, typer.Option(help="The address to serve them on.")] = "127.0.0.1",
    url: Url = None,
    namespace: Namespace = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a Python file changes.")] = False,
) -> None:
    """Run an app's steps until stopped."""
    from perdure.consumers.worker.supervisor import Supervisor
    from perdure.ops.telemetry.metrics import WorkerMetrics

    served = () if queues is None else tuple(dict.fromkeys(options.cleaned(options.cleaned(queues).split(","))))
    name = options.cleaned(name)
    settings = Settings(
        processes, concurrency, served, lease, drain, unknown_grace, name, burst, max_time, archive_after
    )
    logs.start(log_format, log_level)
    if reload:
        from perdure.ops.cli.reloading import Reloader

        if burst or max_time is not None:
            raise InvalidInput("A worker with --reload runs until it is stopped. Leave out --burst and --max-time.")
        return Reloader(app).run()
    metrics = None if metrics_port is None else WorkerMetrics(options.cleaned(metrics_host), metrics_port)
    supervisor = Supervisor(Store(options.locate(url, namespace), namespace), settings, metrics)
    if metrics is not None:
        supervisor.before_child = metrics.close_in_child
    supervisor.prepare(app)
    supervisor.run(supervisor.stop_condition())


def run(
    app: Annotated[str, typer.Argument(metavar="MODULE:app")],
    agent: str,
    prompt: str,
    session: Session = None,
    key: Key = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Run one prompt in the foreground, with a worker of its own, and print the answer."""
    from perdure.consumers.worker.supervisor import Supervisor

    logs.start(level="warning")
    url = options.locate(url, namespace)
    supervisor = Supervisor(Store(url, namespace), _DEFAULTS)
    if agent not in (loaded := supervisor.prepare(app, schedules=False)).agents:
        raise InvalidInput(f"{app} has no agent {agent!r}. Its agents are: {', '.join(loaded.agents) or 'none'}.")
    loaded.__perdure__.require([agent])
    handle = (client := Client(url, namespace=namespace)).submit(agent, prompt, session=session, key=key)
    printing.note(handle.info().id)  # which also wakes an earlier run of this key

    told: set[str | None] = set()
    partition = wait(client.__perdure__.pipelines.of_run(handle.id)).partition

    def settled() -> bool:
        with suppress(StoreUnavailable):
            info, _ = supervisor.heartbeat.link.run(run_queries.run(handle.id), partition)
            if info.behind is not None:
                info, _ = supervisor.heartbeat.link.run(run_queries.run(info.behind), partition)
                return info.status in ("parked", "uncertain")
            if info.status == "waiting" and info.waits_for not in told:
                told.add(info.waits_for)
                printing.note(f"It waits for {info.waits_for}")
            return info.status not in ("queued", "running", "waiting")
        return False

    supervisor.run(until=settled)
    print_result(handle, 0, json)


def demo(
    model: Annotated[
        str | None, typer.Option(help="A real model, such as openai:gpt-6.2-sol. Default: a scripted one.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The Redis URL. Default: a private server that is then removed.")
    ] = None,
    namespace: Annotated[str | None, typer.Option(help="Default: a new one.")] = None,
) -> None:
    """Watch an agent survive kill -9. It needs no API key."""
    from perdure.ops.demo.story import play

    play(model, url, namespace)


@embedded.command()
def stop(namespace: Namespace = None) -> None:
    """Stop the embedded Redis. Its data stays, and the next command starts it again."""
    server = EmbeddedServer()
    if server.is_running() and Admin("embedded://", namespace=namespace).status().workers:
        raise Conflict("A worker is using the embedded Redis, and would start it again. Stop the worker first.")
    said = "Stopped the embedded Redis" if server.stop() else "No embedded Redis is running"
    printing.say(f"{said} in {server.folder}")
