"""An agent with a real provider's library, whose server is the test's."""

from perdure import Agent, App


def look() -> str:
    return ""


app = App([Agent("chat", "anthropic:claude-sonnet-5-5", tools=[look])])
