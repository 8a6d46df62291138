"""Run the user's agent once undisturbed, and then once for each window."""

import asyncio
import inspect
import json
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions.callables import signature_of
from perdure.ops.admin.client import Admin
from perdure.ops.drill import trace
from perdure.ops.drill.report import MOMENTS, DrillReport, Window, judge, plan
from perdure.ops.drill.rig import Rig
from perdure.ops.drill.trace import Trap
from perdure.ops.testing import clock
from perdure.producers import questions
from perdure.producers.background import wait
from perdure.producers.client import Client, Run
from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import checks
from perdure.state.common.errors import Conflict, InvalidInput, PerdureError, StoreUnavailable
from perdure.state.common.redaction import error_text
from perdure.state.model.actions import Note
from perdure.state.model.views import Status
from perdure.state.queries import overview
from perdure.state.queries import runs as run_queries
from perdure.state.redis import embedded
from perdure.state.redis.link import Link

_POLL_SECONDS = 0.01
_HELD_BACK = 3600  # a run starts only once its signals are sent, so that no trap can spring before
_SHORTEST_SKIP = 2.0  # shorter waits, such as a provider's backoff, are waited out


class Drill:
    def __init__(
        self,
        app: str,
        agent: str,
        prompt: Any,
        *,
        check: Callable[..., Any] | None = None,
        reset: Callable[[], Any] | None = None,
        signals: Mapping[str, Any] | None = None,
        only: str | None = None,
        real_time: bool = False,
        timeout: float = 120.0,
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        loaded = apps.load(checks.text(app, "The app's MODULE:app"))
        if agent not in loaded.agents and agent not in loaded.tasks:
            known = ", ".join([*loaded.agents, *loaded.tasks]) or "none"
            raise InvalidInput(f"{app} has no agent or task {checks.brief(agent)}. It has: {known}.")
        self._is_task = agent not in loaded.agents
        if self._is_task and isinstance(prompt, str):
            try:
                prompt = json.loads(prompt)
            except (ValueError, RecursionError):
                raise InvalidInput(f"{agent} is a task, so give its arguments as a JSON object.") from None
        module = apps.import_module(app.partition(":")[0])
        self._app, self._agent, self._prompt = app, agent, prompt
        self._check = check or getattr(module, "drill_check", None)
        self._reset = reset or getattr(module, "drill_reset", None)
        self._signals, self._only, self._real_time = signals or {}, only, real_time
        self._timeout = checks.seconds(timeout, "The drill's timeout", positive=True)
        self._progress = progress

    def run(self) -> DrillReport:
        if embedded.find_program() is None:
            raise StoreUnavailable("The drill needs redis-server or valkey-server on PATH. Install one.")
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="perdure-drill-")))
            self._server = embedded.EmbeddedServer(self._folder / "redis")
            stack.callback(self._server.stop, signal.SIGKILL)
            self._rig = stack.enter_context(closing(Rig(self._app, self._folder / "worker.log")))
            self._progress("Running once undisturbed, to find the steps")
            first = self._one_run(0, "(all)", None)
            if first.violations or first.status != "done":
                problems = "; ".join(first.violations) or f"the run was {first.status}"
                raise PerdureError(f"The drill needs a run that works with no crash, but {problems}.")
            windows = [(m, trap) for m, trap in plan(trace.read(self._trace)) if self._only in (None, m.name)]
            if not windows:
                raise InvalidInput(f"The run called no tool named {checks.brief(self._only)}.")
            report = DrillReport([first])
            for number, (mark, trap) in enumerate(windows, 1):
                self._progress(f"[{number}/{len(windows)}] {mark.label}, {MOMENTS[trap.moment]}")
                report.windows.append(self._one_run(number, mark.label, trap))
            return report

    def _one_run(self, number: int, label: str, trap: Trap | None) -> Window:
        # A namespace for each, so that no business key carries over.
        self._namespace, self._trace = f"drill-{number}", self._folder / f"trace-{number}"
        self._asked: set[str] = set()
        self._killed = False
        self._reset_world()
        self._start_worker(trap)
        url = self._server.url
        with Client(url, namespace=self._namespace) as client, Admin(url, namespace=self._namespace) as admin:
            run = (client.enqueue if self._is_task else client.submit)(self._agent, self._prompt, delay=_HELD_BACK)
            for name, payload in self._signals.items():
                run.signal(name, payload)
            clock.jump(client, _HELD_BACK)
            with closing(Link(client.__perdure__.store)) as link:
                self._follow(client, link)
            self._rig.kill_worker()
            info = run.info()
            killed = "never" if trap is None else MOMENTS[trap.moment] + ("" if self._killed else " (not reached)")
            window = judge(trace.read(self._trace), label, killed, info.status)
            window.violations += admin.doctor().problems
            asked = Counter(request.rpartition(":")[0] for request in self._asked)
            window.violations += [f"step {step} asked for approval twice" for step, n in asked.items() if n > 1]
            if info.status not in (Status.DONE, Status.UNCERTAIN):
                window.violations.append(f"the run is {info.status}: {info.error or f'it waits for {info.waits_for}'}")
            if self._check is not None:
                self._check_world(window, run)
        return window

    def _start_worker(self, trap: Trap | None) -> None:
        self._server.start()
        self._rig.start_worker(self._server.url, self._namespace, self._trace, trap, self._server.pid)

    def _follow(self, client: Client, link: Link) -> None:
        """Play the people and the clock, and replace the worker when it dies, until nothing more will happen."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            with suppress(StoreUnavailable, TimeoutError, Conflict):
                now = overview.read_blocking(link).overview
                if self._replace_killed_worker(client, link):
                    continue
                if now.approvals:
                    wait(asyncio.wait_for(self._approve(client.__perdure__), 1))  # Redis may be killed meanwhile
                elif now.questions:
                    wait(asyncio.wait_for(self._answer(client.__perdure__), 1))
                elif not any(queue.queued or queue.running for queue in now.queues):
                    if not any(queue.delayed for queue in now.queues):
                        time.sleep(5 * _POLL_SECONDS)  # a trap after the last marker springs just after it
                        if not self._replace_killed_worker(client, link):
                            return
                    elif not self._real_time and (rest := clock.until_next_timer(client)) and rest > _SHORTEST_SKIP:
                        clock.jump(client, rest)
                continue
            self._replace_killed_worker(client, link)

    async def _approve(self, service: Service) -> None:
        for request in await service.approvals():
            self._asked.add(request.id)
            await service.decide(request.id, "approved", Note("perdure drill"))

    async def _answer(self, service: Service) -> None:
        """With the signal of the question's name, or else its first choice."""
        for question in await questions.listed(service, None):
            value = self._signals.get(question.name, (question.choices or ["yes"])[0])
            await questions.answer(service, question.id, value, Note("perdure drill"))

    def _replace_killed_worker(self, client: Client, link: Link) -> bool:
        sprung = not self._killed and any(mark.point == "sprung" for mark in trace.read(self._trace))
        if self._rig.worker_is_alive() and not sprung:
            return False
        while self._rig.worker_is_alive():
            time.sleep(_POLL_SECONDS)
        if self._killed or not any(mark.point == "sprung" for mark in trace.read(self._trace)):
            raise self._rig.failure()
        self._killed = True
        self._server.start()
        # Release the leases now, as the next worker would once they had expired.
        for holder in wait(run_queries.index(client.__perdure__.pipelines.first, "holders")):
            link.run(commands.maintenance.release(holder=holder, cause="lost"))
        self._start_worker(None)
        return True

    def _check_world(self, window: Window, run: Run) -> None:
        if window.status != "done":
            window.check = "skipped"
            return
        assert self._check is not None
        try:
            answer = _finished(self._check(*([run.result(0)] if _takes_argument(self._check) else [])))
            problem = "the check returned False" if answer is False else None
        except Exception as error:
            problem = f"the check failed: {error_text(error, named=not isinstance(error, AssertionError))}"
        window.check = "failed" if problem else "passed"
        window.violations += filter(None, [problem])

    def _reset_world(self) -> None:
        try:
            _finished(self._reset and self._reset())
        except Exception as error:
            raise PerdureError(f"The drill's reset failed{apps.where(error)}: {error_text(error)}") from None


def _takes_argument(function: Callable[..., Any]) -> bool:
    return any(p.default is p.empty for p in signature_of(function).parameters.values())


def _finished(value: Any) -> Any:
    return asyncio.run(value) if inspect.iscoroutine(value) else value
