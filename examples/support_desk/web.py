"""The support desk's web server: a login, the chat routes and the page. It needs none of the agents' code."""

from pathlib import Path
from typing import Annotated

from fastapi import Cookie, FastAPI, HTTPException
from fastapi.staticfiles import StaticFiles

from perdure import Approval, AsyncClient
from perdure.chat import chat_router

MOST_CENTS_WITHOUT_STAFF = 5000


def customer(name: Annotated[str | None, Cookie()] = None) -> str:
    """A stand-in for your login. It believes the cookie that the page sets, so do not deploy it."""
    if not name:
        raise HTTPException(401, "Enter your name first.")
    return name


def may_approve(customer: str, approval: Approval) -> bool:
    return approval.tool == "pay" and approval.arguments["cents"] <= MOST_CENTS_WITHOUT_STAFF


chats = chat_router(
    AsyncClient(),
    agents=["front"],
    principal=customer,
    may_approve=may_approve,
    debounce=0.5,  # people send a thought in several messages
    labels={"channel": "web"},  # to find them with client.runs(labels=...)
)

web = FastAPI()
web.include_router(chats, prefix="/api")
web.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
