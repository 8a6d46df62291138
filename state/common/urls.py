"""Tell whether a URL's password has spilled out of its place. Part of it would be taken for the server's address."""

import re

ENCODE = "percent-encode any password: # is %23, ? is %3F, / is %2F, @ is %40 and & is %26"

_PARTS = re.compile(r"[^:]*://(?:[^/?]*@)?(?P<address>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)
_ADDRESS_AFTER_AT = re.compile(r"@[^&@]*[:/][0-9]+(?:[/?,]|\Z)")


def is_ambiguous(url: str) -> bool:
    """Whether an @ after the address may be the end of a password, as in redis://USER:12?34@HOST."""
    if (parts := _PARTS.fullmatch(url)) is None:
        return False
    address, path, query = parts["address"], parts["path"], parts["query"] or ""
    if ":" not in url.partition("://")[2].rpartition("@")[0]:
        return False
    if "@" in path:
        return bool(address)
    # An option's value may hold an @, as in redis://HOST:6379/0?username=me@example.com.
    is_whole = not address.startswith(":") and (len(path) > 1 or ":" not in address)
    return "@" in query and (not is_whole or bool(_ADDRESS_AFTER_AT.search(query)))
