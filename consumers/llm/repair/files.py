"""Which files a model can be sent. Any other is replaced by its text, or by a line that says why it is missing."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_ai.messages import BinaryContent, ModelRequest, ToolReturnPart, UserPromptPart

from perdure.consumers.llm.repair import images, values
from perdure.state.model import attachments

_MIB = 1 << 20
_NO_LIMIT = 1 << 62
_TEXT_TYPES = re.compile(r"text/.*|.*[/+](json|xml|yaml|x-yaml|toml|javascript|x-ndjson|sql|x-sh)")
_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
# For each kind of file, the profile's flag, and its list of types.
_PROFILE = {
    "image": ("supports_image_input", "supported_image_media_types"),
    "audio": ("supports_audio_file_input", "supported_audio_media_types"),
    "video": ("supports_video_input", "supported_video_media_types"),
    "document": ("supports_document_input", "supported_document_media_types"),
}
# Claude takes more than 20 images only if all are this small.
_MANY_IMAGES, _MANY_IMAGES_SIDE = 20, 2000


class _Limits(NamedTuple):
    """Sizes are before base64, which adds a third."""

    image_bytes: int = 20 * _MIB
    document_bytes: int = 32 * _MIB
    total_bytes: int = 36 * _MIB
    side: int = _NO_LIMIT
    images: int = 500
    documents: int = _NO_LIMIT


_LIMITS = {
    "anthropic": _Limits(image_bytes=15 * _MIB // 4, total_bytes=22 * _MIB, side=8000, images=100),
    "bedrock": _Limits(3_750_000, 4_500_000, total_bytes=15 * _MIB, side=8000, images=20, documents=5),
    "groq": _Limits(total_bytes=3_000_000, side=5760, images=5),
    "mistral": _Limits(image_bytes=10_000_000, images=8),
}


class SentFile(NamedTuple):
    file: BinaryContent
    message: int
    """The index of the message that holds it."""
    side: int


class FileRules:
    def __init__(self, format: str, profile: Mapping[str, Any]) -> None:
        self._format, self._limits = format, _LIMITS.get(format, _Limits())
        self._types: dict[str, frozenset[str] | None] = {
            kind: profile.get(types) if profile.get(flag, True) else frozenset()
            for kind, (flag, types) in _PROFILE.items()
        }
        if self._types["image"] is None:
            self._types["image"] = images.KNOWN_TYPES | ({"image/heic", "image/heif"} if format == "google" else set())
        if format == "google" and self._types["document"]:
            self._types["document"] = frozenset({"application/pdf", "text/plain"})  # it refuses Office's types
        self.key = tuple(self._types.values())

    def fitted(self, file: BinaryContent) -> BinaryContent | str:
        """The file as this model can take it, or the text to send in its place."""
        if self._format == "other":
            return file
        if not file.data:
            return left_out(file, "it is empty")
        declared = _declared_type(file)
        media_type = _ALIASES.get(declared, declared)
        if media_type.startswith("image/") or media_type == "application/octet-stream":
            if (real := images.media_type(file.data)) is None and media_type in images.KNOWN_TYPES:
                return left_out(file, "its data is not an image")
            media_type = real or media_type
        if media_type != file.media_type:
            typed = BinaryContent(
                file.data, media_type=media_type, identifier=file.identifier, vendor_metadata=file.vendor_metadata
            )
            file = BinaryContent.narrow_type(typed)
        if _TEXT_TYPES.fullmatch(media_type):
            return self._text(file)
        return left_out(file, problem) if (problem := self._problem(file)) else file

    def excess(self, sent: Sequence[SentFile], newest: int) -> int:
        """How many of the oldest files must go. Half go at once, since each such change costs the prompt cache."""
        if self._format == "other" or self._fit(sent, 1):
            return 0
        older = sum(each.message < newest for each in sent)
        return next(count for count in range(1, len(sent) + 1) if self._fit(sent[count:], 2 if count < older else 1))

    def _fit(self, sent: Sequence[SentFile], share: int) -> bool:
        limits, sides = self._limits, [each.side for each in sent if each.file.is_image]
        few = self._format == "anthropic" and max(sides, default=0) > _MANY_IMAGES_SIDE
        return (
            len(sides) * share <= (_MANY_IMAGES if few else limits.images)
            and (len(sent) - len(sides)) * share <= limits.documents
            and sum(len(each.file.data) for each in sent) * share <= limits.total_bytes
        )

    def _text(self, file: BinaryContent) -> BinaryContent | str:
        text = file.data.decode(errors="replace")
        if values.is_blank(text):
            return left_out(file, "it is empty")
        if text.encode() == file.data and not self._problem(file):
            return file
        if len(file.data) > self._limits.total_bytes:
            return left_out(file, "it is too large for this model")
        return _as_text(file, text)

    def _problem(self, file: BinaryContent) -> str | None:
        kind = next((kind for kind in _PROFILE if getattr(file, f"is_{kind}")), None)
        if kind is None or ((types := self._types[kind]) is not None and file.media_type not in types):
            return "this model does not take files of that type"
        if file.media_type == "application/pdf" and b"%PDF" not in file.data[:1024]:
            return "its data is not a PDF"
        limits = self._limits
        most = {"image": limits.image_bytes, "document": limits.document_bytes}.get(kind, _NO_LIMIT)
        if len(file.data) > (most := min(most, limits.total_bytes)):
            return f"this model takes at most {most:,} bytes"
        if kind == "image" and images.longest_side(file.data) > limits.side:
            return f"this model takes at most {limits.side:,} pixels a side"
        return None


def left_out(file: BinaryContent, why: str) -> str:
    return f"[The file {file.identifier} ({file.media_type}, {len(file.data):,} bytes) is not shown: {why}.]"


def _as_text(file: BinaryContent, text: str) -> str:
    return f"[The file {file.identifier} ({file.media_type}):]\n{text}\n[The end of the file.]"


def with_excerpts(request: ModelRequest) -> ModelRequest:
    """The text files of one result are together cut as its text is. The short ones stay whole."""
    cut: dict[int, str] = {}
    for part in request.parts:
        items = _items(part) if isinstance(part, ToolReturnPart) else ()
        texts = [(each, each.data.decode(errors="replace")) for each in items if _is_text(each)]
        room = attachments.EXCERPT_CHARS
        for done, (file, text) in enumerate(sorted(texts, key=lambda each: len(each[1]))):
            share = min(len(text), room // (len(texts) - done))
            room -= share
            if share < len(text):
                cut[id(file)] = _as_text(file, attachments.excerpt(text, share))
    return replacing(request, lambda file: cut.get(id(file), file)) if cut else request


def _is_text(item: object) -> bool:
    return isinstance(item, BinaryContent) and _TEXT_TYPES.fullmatch(_declared_type(item)) is not None


def _declared_type(file: BinaryContent) -> str:
    return file.media_type.partition(";")[0].strip().lower()


def in_results(request: ModelRequest) -> list[BinaryContent]:
    return files_in(replace(request, parts=[part for part in request.parts if isinstance(part, ToolReturnPart)]))


def files_in(request: ModelRequest) -> list[BinaryContent]:
    return [item for part in request.parts for item in _items(part) if isinstance(item, BinaryContent)]


def replacing(request: ModelRequest, instead: Callable[[BinaryContent], Any]) -> ModelRequest:
    parts: list[Any] = list(request.parts)
    for at, part in enumerate(parts):
        if any(isinstance(item, BinaryContent) for item in _items(part)):
            items = [instead(item) if isinstance(item, BinaryContent) else item for item in _items(part)]
            parts[at] = replace(part, content="\n".join(items) if all(type(each) is str for each in items) else items)
    return replace(request, parts=parts)


def _items(part: object) -> Sequence[Any]:
    if not isinstance(part, UserPromptPart | ToolReturnPart):
        return ()
    return part.content if isinstance(part.content, list | tuple) else [part.content]
