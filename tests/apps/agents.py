from apps import tasks
from perdure import Agent, App, tool

TOOLS = [tasks.note, tasks.pay, tool(tasks.pay.function, name="pay_or_report", on_uncertain="report")]

app = App(
    agents=[
        Agent("chat", "openai-chat:scripted", tools=TOOLS),
        Agent("responses", "openai:gpt-5", tools=TOOLS),
        Agent("claude", "anthropic:claude-sonnet-4-5", tools=TOOLS),
    ],
    tasks=tasks.app.tasks.values(),
)
