from rq import Worker


class PromptWorker(Worker):
    """A stock worker that does not spend a minute at its exit, joining the thread that listens for commands."""

    def subscribe(self):
        pass
