"""An image's real type and size, from its first bytes."""

import struct
from contextlib import suppress

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
KNOWN_TYPES = frozenset({*_SIGNATURES.values(), "image/webp"})
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def media_type(data: bytes) -> str | None:
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return next((name for signature, name in _SIGNATURES.items() if data.startswith(signature)), None)


def longest_side(data: bytes) -> int:
    """In pixels, or 0 if the header does not say."""
    with suppress(struct.error):
        match media_type(data):
            case "image/png" if data[12:16] == b"IHDR":
                return int(max(struct.unpack_from(">II", data, 16)))
            case "image/gif":
                return int(max(struct.unpack_from("<HH", data, 6)))
            case "image/jpeg":
                return _jpeg_side(data)
            case "image/webp":
                return _webp_side(data)
    return 0


def _jpeg_side(data: bytes) -> int:
    at = 2
    while True:
        lead, kind, length = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF:
            return 0
        if kind in _JPEG_FRAMES:
            return int(max(struct.unpack_from(">HH", data, at + 5)))
        at += 1 if kind == 0xFF else 2 + length


def _webp_side(data: bytes) -> int:
    match data[12:16]:
        case b"VP8X":
            return 1 + max(int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
        case b"VP8L":
            bits = int.from_bytes(data[21:25], "little")
            return 1 + max(bits & 0x3FFF, bits >> 14 & 0x3FFF)
        case b"VP8 ":
            return int(max(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))
    return 0
