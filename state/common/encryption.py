"""The keys of this process, and AES-256-GCM with them. A payload is '!', its key's id, a nonce and the rest."""

import base64
import hashlib
import os
import re
import secrets
from typing import Any

from perdure.state.common import settings
from perdure.state.common.errors import CorruptData, InvalidInput

VARIABLE = "PERDURE_ENCRYPTION_KEYS"
NO_KEY = "none"
MARK = b"!"

_ID_END, _NONCE_END = 9, 21


class Keyring:
    """The first key encrypts, and all decrypt. `none` in the first place leaves new payloads plain."""

    def __init__(self, listed: str) -> None:
        self.listed = listed
        self._ciphers: dict[str, Any] = {}
        # An empty first key is refused: it is a variable that was not set, and the second must not take its place.
        texts = re.split(r"\s*[,\n]\s*", settings.clean(listed).removesuffix(",")) if listed else []
        ids = [self._add(text.strip("\"' "), number) for number, text in enumerate(texts, 1)]
        self.write_id = ids[0] if ids else NO_KEY
        self.held = ",".join(dict.fromkeys([*ids, NO_KEY]))
        self.encrypts = self.write_id != NO_KEY

    def encrypt(self, data: bytes) -> bytes:
        if not self.encrypts:
            return data
        head, nonce = MARK + self.write_id.encode(), os.urandom(_NONCE_END - _ID_END)
        return head + nonce + bytes(self._ciphers[self.write_id].encrypt(nonce, data, head))

    def decrypt(self, payload: bytes) -> bytes:
        if not payload.startswith(MARK):
            return payload
        if (cipher := self._ciphers.get(id := key_id(payload))) is None:
            raise CorruptData(f"a stored value is encrypted with the key {id!r}, which is not in {VARIABLE}")
        from cryptography.exceptions import InvalidTag

        try:
            return bytes(cipher.decrypt(payload[_ID_END:_NONCE_END], payload[_NONCE_END:], payload[:_ID_END]))
        except (InvalidTag, ValueError):
            raise CorruptData("an encrypted value has been altered") from None

    def _add(self, text: str, number: int) -> str:
        if text == NO_KEY:
            return NO_KEY
        try:
            key = base64.b64decode(text.replace("-", "+").replace("_", "/").rstrip("=") + "=", validate=True)
        except ValueError:
            key = b""
        if len(key) != 32:
            raise InvalidInput(
                f"Key {number} in {VARIABLE} is not 32 bytes in base64. Make one with `perdure encryption new-key`."
            )
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise InvalidInput(f"{VARIABLE} is set. Install perdure with its 'encryption' extra.") from None
        id = hashlib.sha256(b"perdure key id" + key).hexdigest()[: _ID_END - 1]
        self._ciphers[id] = AESGCM(key)
        return id


ring = Keyring("")


def load() -> None:
    """Take the keys from the environment. They serve every client and worker in the process."""
    global ring
    if (listed := settings.read(VARIABLE) or "") != ring.listed:
        ring = Keyring(listed)


def key_id(payload: bytes) -> str:
    return payload[1:_ID_END].decode("ascii", "replace") if payload.startswith(MARK) else NO_KEY


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode().rstrip("=")
