"""Check an app's workflows against an exported history."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from perdure.consumers.definitions.app import App
from perdure.ops.admin.rehearsal import Hazard, rehearse_export
from perdure.state.common.errors import InvalidInput


def replay(app: App, export: str | os.PathLike[str] | IO[bytes]) -> list[Hazard]:
    """What deploying the app would do to the runs of a `perdure export`. Assert that it is empty.

    Finished workflows are replayed too, as if they were under way. No step runs, but the code between steps does.
    """
    if isinstance(export, str | os.PathLike):
        try:
            file = open(export, "rb")  # noqa: SIM115
        except OSError as error:
            raise InvalidInput(f"{export} cannot be read: {error.strerror}. Make it with `perdure export`.") from None
        with file:
            return replay(app, file)
    with ThreadPoolExecutor(1) as thread:  # the test may have an event loop of its own
        return thread.submit(rehearse_export, app, export).result()
