from apps import tasks
from perdure import Agent, App, tool

TOOLS = [tasks.note, tasks.pay, tool(tasks.pay.function, name="pay_or_report", on_uncertain="report")]

app = App(
    agents=[
        Agent("chat", "openai-chat:scripted", tools=TOOLS),
        Agent("responses", "openai:gpt-6.2-sol", tools=TOOLS),
        Agent("claude", "anthropic:claude-sonnet-5-5", tools=TOOLS),
    ],
    tasks=tasks.app.tasks.values(),
)
