"""Files for tools to return."""

import base64
import random
import struct
import zlib

from perdure import File


def png(side, seed=0):
    """Grey noise, so that its size is about `side` squared."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(side) for _ in range(side))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def encoded(file):
    return base64.b64encode(file.data).decode()


def as_json(file):
    return {"data": encoded(file), "media_type": file.media_type, "name": file.name}


SMALL = File(png(8), "image/png", "small.png")
LARGE = File(png(200), "image/png", "large.png")  # too large to lie in the journal
