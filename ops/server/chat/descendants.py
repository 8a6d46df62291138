"""What a user needs of a run's descendants: their progress, and their requests with what came of them.

Their text and their other calls are work that the agent delegated, and stay on the server.
"""

from contextlib import suppress
from itertools import islice

from perdure.ops.server.chat.transcript import Transcript
from perdure.ops.server.chat.visitor import Visitor
from perdure.producers.tree_events import TreeEvents
from perdure.state.common.errors import WaitTimeout
from perdure.state.model import live_events as live
from perdure.state.model.views import StoredRun
from perdure.state.queries import runs as run_queries

_MOST_RUNS_ASKING = 50


class Descendants:
    def __init__(self, visitor: Visitor, transcript: Transcript) -> None:
        self._visitor, self._transcript = visitor, transcript
        self._root: str | None = None
        self._feed: TreeEvents | None = None
        self._requests: dict[str, str] = {}
        """The runs of the requests that may be open, by the requests' ids."""

    def follow(self, root: str) -> None:
        """Most runs have no children, so a tree is read only once there is a sign of them."""
        if root != self._root:
            self.close()
            self._root, self._feed = root, TreeEvents(self._visitor.service, root, None, True, 0)

    def close(self) -> None:
        if self._feed is not None:
            self._feed.close()

    async def catch_up(self) -> None:
        with suppress(WaitTimeout):
            while self._feed is not None and not self._feed.ended:
                for event in await self._visitor.run(self._feed.next_page()):
                    if event.run_id is not None and event.run_id != self._root:
                        self._apply(event, event.run_id)

    async def asking(self) -> list[StoredRun]:
        await self.catch_up()
        ids = list(islice(dict.fromkeys(self._requests.values()), _MOST_RUNS_ASKING))
        return await self._visitor.read(ids[0], run_queries.stored(ids)) if ids else []

    def _apply(self, event: live.Event, run: str) -> None:
        match event:
            case live.ApprovalRequested() | live.QuestionAsked():
                self._requests[event.id] = run
            case live.ApprovalDecided() | live.QuestionClosed():
                self._requests.pop(event.id, None)
            case live.RunEnded():
                self._requests = {id: asker for id, asker in self._requests.items() if asker != run}
        self._transcript.apply(event)
