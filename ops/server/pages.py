"""The dashboard's files. Their addresses hold a digest of them all, so a browser may keep them for good."""

import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Response

from perdure.state.common.errors import NotFound

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


@router.get("/")
async def index() -> Response:
    digest, found = _files()
    # Or the browser would learn of the modules one level of imports at a time.
    preloads = "".join(f'<link rel="modulepreload" href="assets/{name}">' for name in found if name.endswith(".js"))
    page = found["index.html"].decode().replace("</head>", f"{preloads}</head>")
    return Response(page.replace('="assets/', f'="assets/{digest}/'), media_type="text/html")


@router.get("/assets/{version}/{name:path}")
async def asset(version: str, name: str) -> Response:
    digest, found = _files()
    if version == digest and name in found and (media_type := _MEDIA_TYPES.get(name.rpartition(".")[2])):
        return Response(found[name], media_type=media_type, headers={"Cache-Control": "max-age=31536000, immutable"})
    raise NotFound("There is no such file. If the server was upgraded, load the page again.")


@cache
def _files() -> tuple[str, dict[str, bytes]]:
    found = dict(sorted(_within(files(__package__) / "dashboard", "")))
    return hashlib.sha256(repr(found).encode()).hexdigest()[:12], found


def _within(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for each in folder.iterdir():
        yield from _within(each, f"{path}{each.name}/") if each.is_dir() else [(path + each.name, each.read_bytes())]
