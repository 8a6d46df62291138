"""A chat page that streams an answer and a plan, and goes on across a worker's death.

    pip install fastapi uvicorn
    perdure worker examples.chat:app
    uvicorn examples.chat:web        # then open http://127.0.0.1:8000, and kill -9 the worker mid-answer

It runs on a scripted model. Set MODEL, such as to openai:gpt-6.2-sol, for a real one. It has no log-in.
"""

import json
import os
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Annotated

from fastapi import FastAPI, Header, Request
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel

from perdure import Agent, App, AsyncClient, Context, Document, tool
from perdure.testing import Reply, fake_model


class Plan(BaseModel):
    steps: list[str] = []


PLAN = Document("plan", Plan)


@tool(replay="safe", docs=[PLAN])
def add_step(ctx: Context, step: str) -> str:
    """Add a step to the plan that the user sees."""
    ctx.doc(PLAN).steps.append(step)
    return "Added."


def script(request):
    if request.turn == 0:
        return Reply(calls=[("add_step", {"step": step}) for step in ("Book a train", "Find a hotel")])
    return Reply("Here is a plan for your trip.", delay=float(os.environ.get("PAUSE", 5)))


model = os.environ.get("MODEL") or fake_model(script)
app = App(agents=[Agent("planner", model, instructions="Plan with add_step, then answer.", tools=[add_step])])


@asynccontextmanager
async def lifespan(web: FastAPI):
    async with AsyncClient() as client:
        yield {"client": client}


web = FastAPI(lifespan=lifespan)


class Said(BaseModel):
    text: str
    key: str


@web.post("/chats/{chat}")
async def say(request: Request, chat: str, said: Said) -> str:
    run = await request.state.client.submit("planner", said.text, session=chat, key=said.key, busy="steer")
    return run.id


@web.get("/chats/{chat}/plan")
async def plan(request: Request, chat: str) -> Plan:
    return await request.state.client.session(chat).doc(PLAN)


@web.get("/chats/{chat}/events")
async def events(request: Request, chat: str, last_event_id: Annotated[str | None, Header()] = None):
    """A browser sends the last event's id when it reconnects, and that is perdure's cursor."""

    async def stream():
        async for event in request.state.client.session(chat).events(after=last_event_id):
            if event.type in ("accepted", "text", "reset", "document", "ended"):
                yield f"id: {event.cursor}\nevent: {event.type}\ndata: {json.dumps(asdict(event))}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


@web.get("/")
def page() -> HTMLResponse:
    return HTMLResponse("""<!doctype html><title>Chat</title>
<h2>Plan</h2><ol id=plan></ol><h2>Chat</h2><div id=log></div>
<form id=form><input id=text aria-label=Message autofocus required> <button>Send</button></form>
<script>
const chat = "/chats/" + (location.hash ||= crypto.randomUUID()).replace("#", "");
const element = (tag, textContent) => Object.assign(document.createElement(tag), {textContent});
const answers = {}, events = new EventSource(chat + "/events");
const on = (type, handle) => events.addEventListener(type, message => handle(JSON.parse(message.data)));
const answer = event => answers[event.run_id + event.step] ||= log.appendChild(element("p", ""));
on("accepted", event => log.append(element("h4", event.input)));
on("text", event => answer(event).append(event.text));
on("reset", event => answer(event).replaceChildren());
on("document", async () => {
  const {steps} = await (await fetch(chat + "/plan")).json();
  plan.replaceChildren(...steps.map(step => element("li", step)));
});
form.onsubmit = event => {
  event.preventDefault();
  const body = JSON.stringify({text: text.value, key: crypto.randomUUID()});
  fetch(chat, {method: "POST", headers: {"content-type": "application/json"}, body});
  form.reset();
};
</script>""")
