"""Find the stored schedules that cannot fire. It only reads."""

from perdure.state.common.errors import CorruptData
from perdure.state.redis.pipeline import Pipelines
from perdure.state.schedules import records, storage


async def problems(pipelines: Pipelines) -> list[str]:
    found = []
    for pipeline in pipelines:
        async for page in storage.pages(pipeline):
            for stored in page:
                try:
                    name = records.read(stored, len(pipelines)).definition.name
                except CorruptData as error:
                    found.append(str(error))
                    continue
                if stored.look_at is None:
                    found.append(f"schedule {stored.id} ({name!r}) has lost its timer. Make it again.")
    return found
