"""Inputs that hold sets. The first release can run this too."""

import dataclasses
import sys
from functools import partial

from pydantic import BaseModel, Field

from perdure import App, Client, Context, tool
from support import ledger

WORDS = [f"word {n}" for n in range(12)]


@dataclasses.dataclass
class Note:
    words: frozenset[str]


class Group(BaseModel, frozen=True):
    members: frozenset[str]


class Post(BaseModel):
    tags: set[str]
    note: Note
    groups: set[Group]


POST = Post(tags=WORDS, note=Note(frozenset(WORDS)), groups=[Group(members=WORDS[n : n + 4]) for n in range(8)])
UNSET = object()


class Draft(BaseModel):
    text: str
    cursor: int = Field(0, exclude=True)


def save(draft: Draft):
    ledger.write("save")


def index(post: Post):
    ledger.write("index")
    return post == POST


def publish(post: Post, site: str, draft=UNSET):
    ledger.write("publish")
    return [post == POST, site]


@tool(replay="safe")
async def flow(ctx: Context):
    done = [await ctx.step("step", index, POST), await ctx.call("child", "index", {"post": POST})]
    await ctx.wait_for("go")
    return done


@tool(replay="safe")
async def lossy(ctx: Context):
    """Only the first release sends this draft."""
    await ctx.call("child", "save", {"draft": Draft(text="a", cursor=1)})
    await ctx.wait_for("go")


app = App(tasks=[index, flow, save, lossy, tool(partial(publish, site="blog"), name="publish", approval=True)])

if __name__ == "__main__":
    with Client() as client:
        client.submit_many("index", [{"post": POST}], batch="posts")
        for task in sys.argv[1:]:
            print(client.enqueue(task, {"post": POST} if task == "publish" else {}, key=task).id)
