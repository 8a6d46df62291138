"""The dashboard's files."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Response

from perdure.state.common.errors import NotFound

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


@router.get("/")
async def index() -> Response:
    return await asset("index.html")


@router.get("/assets/{name:path}")
async def asset(name: str) -> Response:
    if (file := _assets().get(name)) and (media_type := _MEDIA_TYPES.get(name.rpartition(".")[2])):
        return Response(file.read_bytes(), media_type=media_type)
    raise NotFound("There is no such file.")


@cache
def _assets() -> dict[str, Traversable]:
    return dict(_within(files(__package__) / "dashboard", ""))


def _within(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for each in folder.iterdir():
        yield from _within(each, f"{path}{each.name}/") if each.is_dir() else [(path + each.name, each)]
