"""Change a setting in the first partition, and copy it to the others."""

from typing import TypeVar

from perdure.state.common.errors import StoreUnavailable
from perdure.state.redis import opening
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call

T = TypeVar("T")


async def change(pipelines: Pipelines, call: Call[T]) -> T:
    """A change holds everywhere once this returns. If the caller dies first, workers finish the copying."""
    answer = await pipelines.first.run(call)
    await spread_change(pipelines)
    return answer


async def spread_change(pipelines: Pipelines) -> None:
    try:
        await spread(pipelines)
    except StoreUnavailable as error:
        raise StoreUnavailable(f"The change is stored, and reaches each partition once that is up. {error}") from None


async def spread(pipelines: Pipelines) -> None:
    if len(pipelines) > 1:
        await pipelines.run_everywhere(opening.adopt(await pipelines.first.run(opening.open_namespace())))
