"""Kill or freeze a command at its nth point: after a reply of Redis or the archive, or before the archive commits.
Or let something else happen between two of its calls."""

import asyncio
import itertools
import signal

from perdure.state.redis.pipeline import Pipeline
from perdure.state.sql.archive import Archive


def die_at(point, number=signal.SIGKILL):
    passed = itertools.count()

    def pass_point(*_):
        if next(passed) == point:
            signal.raise_signal(number)  # to this thread, which would otherwise run on for a moment

    run, transact = Pipeline.run, Archive._run

    def to_redis(pipeline, call):
        (future := run(pipeline, call)).add_done_callback(pass_point)
        return future

    async def to_archive(archive, binding, writes, work):
        def before_commit(line):
            answer = work(line)
            pass_point()
            return answer

        answer = await transact(archive, binding, writes, before_commit if writes else work)
        pass_point()
        return answer

    Pipeline.run, Archive._run = to_redis, to_archive


def overtake(monkeypatch, script, other):
    """Run `other` to its end just before this process's next call of the script."""
    run = Pipeline.run

    async def afterwards(pipeline, call):
        await asyncio.to_thread(other)
        return await run(pipeline, call)

    def overtaken(pipeline, call):
        if call.script != script:
            return run(pipeline, call)
        monkeypatch.setattr(Pipeline, "run", run)
        return asyncio.ensure_future(afterwards(pipeline, call))

    monkeypatch.setattr(Pipeline, "run", overtaken)
