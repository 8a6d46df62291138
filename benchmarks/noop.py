"""A step that does nothing, for perdure and for stock RQ."""

from perdure import App


def plain():
    return None


async def step():
    return None


app = App(tasks=[step, plain])
