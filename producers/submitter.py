"""Store a submission in its partition, once."""

import asyncio

from perdure.producers import submissions
from perdure.state import commands
from perdure.state.commands.client import Accepted, Submission
from perdure.state.common import checks, identifiers
from perdure.state.common.errors import Conflict, ForeignSession, SessionBusy, StoreFull, StoreUnavailable
from perdure.state.partitions import names
from perdure.state.redis import partitions
from perdure.state.redis.pipeline import Pipeline, Pipelines


class Submitter:
    def __init__(self, pipelines: Pipelines) -> None:
        self._pipelines = pipelines
        self._latest: dict[str, asyncio.Future[StoreUnavailable | None]] = {}
        """By session, how its latest submission that is under way will end."""

    async def submit(self, submission: Submission) -> str:
        """Returns the id of the run that stands for it."""
        if len(self._pipelines) == 1 or (session := submission.session) is None:
            return await self._submit(submission)
        # On a cluster it may take several calls, and those of a later submission must not overtake them.
        before, self._latest[session] = self._latest.get(session), (own := asyncio.get_running_loop().create_future())
        try:
            if before is not None and (outage := await asyncio.shield(before)):
                raise outage
            return await self._submit(submission)
        except StoreUnavailable as error:
            own.set_result(error)
            raise
        finally:
            if not own.done():
                own.set_result(None)
            if self._latest.get(session) is own:
                del self._latest[session]

    async def _submit(self, submission: Submission) -> str:
        pipeline = await place(self._pipelines, submission)
        try:
            pipeline, accepted = await _store(pipeline, submission)
        except StoreFull:
            pipeline, earlier = await find(pipeline, submission)
            if not earlier:
                raise
            accepted = earlier
        if accepted.refusal == "foreign":
            raise ForeignSession(
                f"The session {checks.brief(submission.session)} is another's, so the input was not stored. "
                "A session belongs to its first principal: use one of this principal's own."
            )
        if accepted.refusal == "busy":
            raise SessionBusy("The session has an active run, so the input was rejected and not stored.")
        if accepted.run != submission.run and not await submissions.is_same_work(pipeline, submission, accepted):
            raise Conflict(
                f"The key {checks.brief(submission.key)} belongs to {accepted.run}, which has another target, "
                "session, principal or input. Use a new key for new work."
            )
        self._pipelines.remember(accepted.run, pipeline)
        return accepted.run


async def place(pipelines: Pipelines, submission: Submission) -> Pipeline:
    """It goes by its session, or else by its key. It gets an id that leads there."""
    if len(pipelines) == 1:
        return pipelines.first
    if submission.session is not None:
        pipeline = await pipelines.of_session(submission.session)
    else:
        pipeline = pipelines.home_of(identifiers.opaque(submission.run if submission.key is None else submission.key))
    if pipelines.home_of(identifiers.opaque(submission.run)) is not pipeline:
        submission.run = partitions.new_id(pipeline.partition, len(pipelines))
    return pipeline


async def find(pipeline: Pipeline, submission: Submission) -> tuple[Pipeline, Accepted | None]:
    """What storing it would give, unless that is a new run. It writes nothing."""
    call = commands.client.find_submission(submission)
    if (earlier := await pipeline.run(call)) or submission.key is None:
        return pipeline, earlier
    other = await names.partition_of(pipeline.all, _name_of(submission))
    return other, None if other is pipeline else await other.run(call)


async def _store(pipeline: Pipeline, submission: Submission) -> tuple[Pipeline, Accepted]:
    accepted = await pipeline.run(commands.client.submit(submission))
    while accepted.refusal == "unreserved":
        found = await names.reserve(pipeline, _name_of(submission), accepted.permit)
        if isinstance(found, names.InUse):
            return found.pipeline, Accepted(found.use.by or "", found.use.fingerprint)
        accepted = await pipeline.run(commands.client.submit(submission, found))
    return pipeline, accepted


def _name_of(submission: Submission) -> str:
    return f"key:{identifiers.opaque(submission.key or '')}"
