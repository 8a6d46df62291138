"""The part of fx's home folder that is stored.

fx logs the whole turn so far twice for each request, so its log grows with the square of a turn's length: 20 MB for 60
calls. Only the last of those checkpoints is ever read.
"""

import json
import re
from fnmatch import fnmatchcase

SESSIONS = ".fx/sessions/"

_LOG = "events.jsonl"
# fx makes the rest again, or it describes processes that have ended.
_KEPT = ("authority.json", "session.json", "session.lock", "commit.lock", "tool-results/*", "images/*")
_HEAD = re.compile(
    rb'\{"schema_version":1,"log_generation":"(?P<generation>\w+)","seq":(?P<number>\d+),"event_id":"(?P<id>\w+)",'
    rb'"timestamp_ms":\d+,"kind":"(?P<kind>\w+)"'
)
_CHECKPOINT = b"recovery_checkpoint_set"
_REPLACE_CHECKPOINT = (_CHECKPOINT, b"recovery_checkpoint_cleared", b"history_turn_committed")
_USAGE = b"usage_checkpointed"


def compacted(files: dict[str, bytes]) -> dict[str, bytes]:
    """A session whose log has a format that is not known is stored whole."""
    # Names start with the time. A later session is that of a copy of fx that a command started.
    folder = min((path.removesuffix(_LOG) for path in files if fnmatchcase(path, f"{SESSIONS}*/{_LOG}")), default=None)
    if folder is None:
        return {}
    others = {path: data for path, data in files.items() if not path.startswith(SESSIONS)}
    session = {path.removeprefix(folder): data for path, data in files.items() if path.startswith(folder)}
    if (log := _shortened_log(session)) is not None:
        session = log | {name: data for name, data in session.items() if any(fnmatchcase(name, each) for each in _KEPT)}
    return others | {folder + name: data for name, data in session.items()}


def _shortened_log(session: dict[str, bytes]) -> dict[str, bytes] | None:
    """The log, and the file that says where it ends."""
    kept: list[re.Match[bytes]] = []
    is_replaced = False
    for line in reversed(session[_LOG].split(b"\n")[:-1]):
        if (head := _HEAD.match(line)) is None:
            return None
        if head["kind"] != _USAGE and not (head["kind"] == _CHECKPOINT and is_replaced):
            kept.append(head)
        is_replaced |= head["kind"] in _REPLACE_CHECKPOINT
    if not kept or (name := f"commit.{kept[0]['generation'].decode()}.json") not in session:
        return None
    log = b"".join(
        b"%b%d%b\n" % (head.string[: head.start("number")], number, head.string[head.end("number") :])
        for number, head in enumerate(reversed(kept), 1)
    )
    end = {"through_seq": len(kept), "through_event_id": kept[0]["id"].decode(), "through_event_log_bytes": len(log)}
    try:
        return {_LOG: log, name: json.dumps(json.loads(session[name]) | end).encode()}
    except (ValueError, TypeError):
        return None
