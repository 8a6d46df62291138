"""A tool's result as MCP content. Text and images are all that every program passes on to its model."""

import base64

from perdure.consumers.llm import conversation, models  # noqa: F401  (first, because models quietens pydantic-ai)

# isort: split
from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.programs.wires import Json, Wire
from perdure.consumers.llm.repair import files, images
from perdure.state.model.attachments import excerpt

_ONLY_IMAGES = {
    "supported_image_media_types": images.KNOWN_TYPES,
    **dict.fromkeys(("supports_document_input", "supports_audio_file_input", "supports_video_input"), False),
}
_MOST_IMAGES = 20


def content_for(result: Result, wire: Wire) -> list[Json]:
    """A program keeps what it is given in its session, so it gets no image that its provider is known to refuse."""
    rules, texts, shown = files.FileRules(wire.provider, _ONLY_IMAGES), [result.text], list[Json]()
    for file in map(conversation.content_of, result.files):
        fitted = file if isinstance(file, str) else rules.fitted(file)
        if isinstance(fitted, str):
            texts.append(excerpt(fitted))
        elif len(shown) < _MOST_IMAGES:
            data = base64.b64encode(fitted.data).decode()
            shown.append({"type": "image", "data": data, "mimeType": fitted.media_type})
        else:
            texts.append(files.left_out(fitted, f"a program is given at most {_MOST_IMAGES} images at a time"))
    return [{"type": "text", "text": "\n".join(texts)}, *shown]
