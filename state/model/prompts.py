"""A prompt: text, or a list of text and files. Stored, a file is an object with its bytes in base64."""

import base64
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput


@dataclass(frozen=True)
class File:
    """An image or a document in a prompt, or in a tool's result."""

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise InvalidInput(f"A File's data is {type(self.data).__name__}: pass bytes, or use File.read(path).")
        if not isinstance(self.media_type, str) or not re.fullmatch(r"[\w.+-]+/[\w.+-]+", self.media_type):
            raise InvalidInput(f"A File's media_type is {checks.brief(self.media_type)}: pass one like 'image/png'.")
        checks.optional_text(self.name, "A File's name")

    @classmethod
    def read(cls, path: str | PathLike[str], media_type: str | None = None) -> "File":
        path = Path(path)
        if not (media_type := media_type or mimetypes.guess_type(path)[0]):
            raise InvalidInput(f"The type of {path.name} cannot be told from its name: pass media_type=.")
        try:
            with path.open("rb") as file:
                data = file.read(codec.MAX_INPUT_BYTES + 1)
        except OSError as error:
            raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
        if len(data) > codec.MAX_INPUT_BYTES:
            raise InvalidInput(f"{path.name} is larger than a prompt may be: store it elsewhere and pass a reference.")
        return cls(data, media_type, path.name)


Prompt = str | File | Sequence[str | File]


def is_prompt(value: object) -> bool:
    return isinstance(value, str | File | list | tuple)


def to_plain(prompt: object) -> Any:
    parts = [prompt] if isinstance(prompt, File) else prompt
    if isinstance(parts, list | tuple) and parts and all(isinstance(part, str | File) for part in parts):
        parts = [p if isinstance(p, str) else file_to_plain(p) for p in parts]
    elif not isinstance(prompt, str):
        raise InvalidInput(f"An agent's prompt is {checks.brief(prompt)}: pass text, or a list of text and Files.")
    return codec.plain_input(parts, "The prompt")


def joined(plains: Sequence[Any]) -> Any:
    """Several prompts as one."""
    if len(plains) == 1:
        return plains[0]
    return [part for plain in plains for part in ([plain] if isinstance(plain, str) else plain)]


def text_of(plain: Any) -> str:
    return plain if isinstance(plain, str) else "\n".join(part for part in plain if isinstance(part, str))


def parts_of(plain: Any) -> list[str | File]:
    if isinstance(plain, str):
        return [plain]
    return [p if isinstance(p, str) else file_from_plain(p) for p in plain]


def files_of(plain: Any) -> tuple[File, ...]:
    return tuple(part for part in parts_of(plain) if isinstance(part, File))


def file_to_plain(file: File) -> dict[str, Any]:
    return {"data": base64.b64encode(file.data).decode(), "media_type": file.media_type, "name": file.name}


def file_from_plain(plain: dict[str, Any]) -> File:
    return File(base64.b64decode(plain["data"]), plain["media_type"], plain["name"])
