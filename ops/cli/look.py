"""Commands that only read."""

from dataclasses import asdict
from itertools import compress
from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Labels, Namespace, Url
from perdure.ops.cli.queues import print_queues
from perdure.ops.journal_table import print_journal
from perdure.ops.printing import age, short
from perdure.producers.batches import RunFilter
from perdure.producers.client import Client
from perdure.producers.submissions import parse_labels
from perdure.state.model import status_text
from perdure.state.model.actions import Action
from perdure.state.model.status_text import INCOMPLETE
from perdure.state.model.usage import Usage
from perdure.state.redis.nodes import NodeInfo
from perdure.state.redis.refusals import MOVING


def status(
    run: Annotated[str | None, typer.Argument(help="Print only this run's status.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Show the queues, the workers, and how much needs a person."""
    url = options.locate(url, namespace)
    if run is not None:
        info = Client(url, namespace=namespace).run(run).info()
        return printing.emit(info) if json else printing.say(info.status)
    found = Admin(url, namespace=namespace).status()
    if json:
        return printing.emit(found)
    if found.moving:
        printing.say(f"{MOVING}\n")
    printing.say(
        f"Unfinished runs: {found.pending}   Parked steps: {found.parked}   Uncertain steps: {found.uncertain}   "
        f"Open approvals: {found.approvals}   Open questions: {found.questions}\n"
    )
    print_queues(found.queues)
    printing.say("")
    printing.table(
        ("WORKER", "PROCESSES", "RUNNING", "QUEUES"),
        ((w.name, w.processes, w.running, ", ".join(w.queues)) for w in found.workers),
        empty="No worker is running. Start one with: perdure worker MODULE:app",
    )
    for worker in found.workers:
        for agent, why in worker.left_out.items():
            printing.say(f"Worker {worker.name} left out the agent {agent}. {why}", "yellow")


def pending(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """List the unfinished runs, and what each waits for."""
    runs = Client(options.locate(url, namespace), namespace=namespace).pending()
    if json:
        return printing.emit(runs)
    printing.table(
        ("RUN", "STATUS", "NAME", "AGE", "WAITS FOR"),
        ((run.id, run.status, run.name, age(run.accepted), short(run.waits_for, 500)) for run in runs),
        empty="No run is unfinished.",
    )


def runs(
    key: Annotated[str | None, typer.Option(help="The key that it was submitted with.")] = None,
    labels: Labels = None,
    parent: Annotated[str | None, typer.Option(help="A run's id, for its children.")] = None,
    tenant: str | None = None,
    principal: str | None = None,
    session: str | None = None,
    batch: str | None = None,
    agent: Annotated[str | None, typer.Option(help="An agent's name, or a task's.")] = None,
    status: Annotated[str | None, typer.Option(help="A status, or 'unfinished'.")] = None,
    limit: Annotated[int, typer.Option(help="How many, up to 1,000.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="From the page before.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Find runs, newest first."""
    filters = RunFilter(key=key, labels=parse_labels(labels or ()), parent=parent, tenant=tenant, principal=principal)
    filters |= RunFilter(session=session, batch=batch, agent=agent, status=status, limit=limit, cursor=cursor)
    page = Client(options.locate(url, namespace), namespace=namespace).runs(**filters)
    if json:
        return printing.emit(page)
    printing.table(
        ("RUN", "STATUS", "NAME", "AGE", "SESSION", "LABELS"),
        ((r.id, r.status, r.name, age(r.accepted), short(r.session_id), short(r.labels or None)) for r in page.runs),
        empty="No run matches.",
    )
    if page.cursor:
        printing.note(f"There may be more: --cursor {page.cursor}")


def show(run: str, url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Show a run and its journal."""
    url = options.locate(url, namespace)
    handle = Client(url, namespace=namespace).run(run)
    info, journal = handle.info(), Admin(url, namespace=namespace).journal(run)
    result = handle.result() if info.status == "done" else None
    if json:
        return printing.emit(asdict(info) | {"result": result, "journal": journal})
    printing.fields([
        ("Run", info.id), ("Status", info.status), ("Stopping", info.stopping and f"it will end as {info.stopping}"),
        (info.kind.title(), info.name), ("Session", short(info.session_id)),
        ("Parent", info.parent_id), ("Principal", short(info.principal)),
        ("Accepted", info.accepted.isoformat(timespec="seconds")),
        ("Labels", short(info.labels or None, 2000)), ("Priority", info.priority or None),
        ("Progress", info.progress and status_text.progress(**vars(info.progress))),
        ("Waits for", info.waits_for), ("Error", info.error),
        ("Signals", f"{info.unreceived_signals} not received" if info.unreceived_signals else None),
        ("Usage", _usage(info.usage)),
        ("Answer", info.incomplete and INCOMPLETE[info.incomplete]),
        ("Result", short(result, 2000)),
    ])  # fmt: skip
    printing.say("")
    print_journal(journal)


def actions(
    limit: Annotated[int, typer.Option(help="How many, up to 10,000.")] = 100,
    runs_of: Annotated[str | None, typer.Option(metavar="ID", help="List all the runs of this action.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """List what people have done to runs and queues, newest first."""
    admin = options.admin(url, namespace)
    if runs_of is not None:
        ids = admin.action_runs(runs_of)
        return printing.emit(ids) if json else printing.say("\n".join(ids) or "That action was on no run.")
    found = admin.actions(limit)
    if json:
        return printing.emit(found)

    def row(a: Action) -> tuple[object, ...]:
        time = a.time.isoformat(timespec="seconds")
        edit = a.arguments and f"{short(a.asked)} to {short(a.arguments)}"
        action, on = a.action + " and compensate" * a.compensate, a.run_id or a.queue or short(a.session or a.schedule)
        what = short(a.tool), a.group, short(a.call), short(a.result)
        return time, a.id, action, on, a.count, short(a.by), a.token, short(a.reason), *what, edit

    headers = (
        "TIME",
        "ID",
        "ACTION",
        "ON",
        "COUNT",
        "BY",
        "TOKEN",
        "REASON",
        "TOOL",
        "GROUP",
        "CALL",
        "RESULT",
        "EDIT",
    )
    filled = [any(cell not in (None, "") for cell in column) for column in zip(*map(row, found), strict=True)]
    rows = (list(compress(row(each), filled)) for each in found)
    printing.table(list(compress(headers, filled)), rows, empty="Nobody has acted yet.")


def doctor(
    app: Annotated[
        str | None, typer.Argument(metavar="[MODULE:app]", help="Also list what deploying this code would park.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Check the server's settings, and what is stored against the guarantees. Exits with 1 on a problem."""
    from perdure.consumers.definitions.app import load

    app = options.cleaned(app)
    found = options.admin(url, namespace).doctor(None if app is None else load(app))
    if json:
        printing.emit(found)
    else:
        for warning in found.warnings:
            printing.say(f"Warning: {warning}", "yellow")
        for problem in found.problems:
            printing.say(f"Problem: {problem}", "red")
        if found.nodes:
            printing.table(
                ("NODE", "STATE", "PARTITIONS", "REPLICAS", "COMMANDS/S", "CPU SECONDS", "MEMORY MB"),
                map(_node_row, found.nodes),
                empty="",
            )
        limit = " that could be checked" if any("not checked" in warning for warning in found.warnings) else ""
        printing.table(
            ("RUN", "SESSION", "STEP", "WOULD", "WHY"),
            ((h.run_id, short(h.session_id), h.step, h.outcome, short(h.reason, 500)) for h in found.hazards),
            empty="" if app is None else f"Deploying {app} would park nothing{limit}.",
        )
        printing.say(
            f"Checked server {found.server}. "
            f"Sessions: {found.sessions}, runs: {found.runs}, problems: {len(found.problems)}, "
            f"warnings: {len(found.warnings)}."
        )
    if found.problems:
        raise typer.Exit(1)


def _node_row(node: NodeInfo) -> tuple[object, ...]:
    cpu, memory = node.cpu_seconds and round(node.cpu_seconds), node.used_memory and round(node.used_memory / 1e6)
    return (
        node.address,
        "up" if node.up else "down",
        node.partitions,
        node.replicas,
        node.commands_per_second,
        cpu,
        memory,
    )


def _usage(usage: Usage) -> str | None:
    unpriced = f", and {usage.unpriced} requests with no known price" if usage.unpriced else ""
    parts = {
        "read from the cache": usage.cache_read_tokens,
        "written to the cache": usage.cache_write_tokens,
        "of reasoning": usage.reasoning_tokens,
    }
    listed = ", ".join(f"{count:,} {words}" for words, count in parts.items() if count)
    tokens = f"{usage.total_tokens:,} tokens" + f" ({listed})" * bool(listed)
    return f"{tokens}, ${usage.cost:.4f}{unpriced}" if usage.requests else None
