"""All that Redis holds, as a set of facts that is the same each time a scenario is played."""

import base64
import hashlib
import json
import re
import time
import zlib
from collections import Counter

from releases.effects import DAY
from releases.site import PREFIX
from support import ledger

# Fields that must be there, and whose values are random or depend on timing or on the machine.
_ANY_VALUE = {
    "token", "fence", "doubted", "last_token", "requested", "waited", "serial", "process", "hostname", "pid",
    "clock_skip", "clock_token", "quiet_until", "survey_cursor", "survey_due", "archive", "duration", "bulk",
}  # fmt: skip
# These last a minute, or until a worker's next round after the clock was skipped.
_SHORT_LIVED = (f"{PREFIX}revoked:", f"{PREFIX}moves")
_MASKS = [
    (r"(release-[\w.]+?|today)-[0-9a-f]{6}\b(/\d+)?", "<worker>"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)", "<date>"),
    (r"\b\d{13}-\d+\b", "<entry>"),
    (r"-\d{16}\b", "-<microseconds>"),
    (r"pyd_ai_[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<pydantic-ai's id>"),
    (r"(?<=sent:)[0-9a-f]{16}", "<token>"),
]


def opaque(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def read(raw, ids):
    return _Dump(raw, ids).facts


def dropped(release, today):
    return sorted(release - today)


class _Dump:
    def __init__(self, raw, ids):
        self.raw, self.facts = raw, set()
        keys = [key.decode() for key in raw.scan_iter(count=1000)]
        self.journals = {key: raw.xrange(key) for key in keys if key.startswith(f"{PREFIX}journal:")}
        self.labels = self.name_runs(ids)
        self.known = re.compile("|".join(self.labels))
        for key in keys:
            kind = raw.type(key).decode()
            if not key.startswith(_SHORT_LIVED) and kind != "none":
                self.add(self.mask(key), f"a {kind}{' that expires' * (raw.ttl(key) > 0)}")
                getattr(self, f"read_{kind}")(key, self.mask(key))
        for effect in ledger.entries():
            self.add(f"idempotency key of {effect['what']}", effect["key"])

    def name_runs(self, ids):
        """A derived id gets a name only if it is derived as in format 1. Any other stays as it is, and differs."""
        names = {id: name for name, id in ids.items()}
        entries = [fields for journal in self.journals.values() for _, fields in journal]
        events = [(fields[b"run"].decode(), json.loads(fields[b"event"])) for fields in entries]
        labels = {}
        for run, event in events:
            if event["type"] == "spawned" and run in names:
                for index in range(event["total"]):
                    child = "run_" + opaque(f"{run}:{event['step']}:{index}")[:20]
                    names[child] = f"child {index} of {names[run]}:{event['step']}"
            elif event["type"] == "input" and event["handler"].startswith("notice:"):
                labels[run[4:]] = f"<time of notice>{run[-8:]}"
        for id, name in names.items():
            labels |= {id: f"<{name}>", opaque(id): f"<hash of {name}>"}
        return labels

    def mask(self, text):
        text = self.known.sub(lambda found: self.labels[found[0]], text)
        for pattern, mask in _MASKS:
            text = re.sub(pattern, mask, text)
        # The timers' clock is far ahead, so this also tells which clock a time was read from.
        return re.sub(r"\b\d{13}\b", lambda found: _when(int(found[0]) / 1000, "milliseconds"), text)

    def add(self, path, value):
        """JSON is taken apart, so that a later version may add fields to it."""
        if isinstance(value, bytes):
            text = value.decode(errors="backslashreplace")
            try:
                value = json.loads(text)
            except ValueError:
                value = text
        if isinstance(value, dict):
            self.facts.add(f"{path} = an object")
            for name, each in value.items():
                self.add(f"{path} {self.mask(name)}", "<any>" if name in _ANY_VALUE else each)
        elif isinstance(value, list):
            self.facts.add(f"{path} = a list of {len(value)}")
            for index, each in enumerate(value):
                self.add(f"{path} [{index}]", each)
        else:
            shown = self.mask(repr(value))
            self.facts.add(f"{path} = {shown if len(shown) < 300 else f'{shown[:40]}... {opaque(shown)}'}")

    def read_string(self, key, path):
        self.add(path, "<token>" if key.startswith(f"{PREFIX}sent:") else self.raw.get(key))

    def read_hash(self, key, path):
        fields = {name.decode(): value for name, value in self.raw.hgetall(key).items()}
        if "signal_keys:" in key:
            fields = dict.fromkeys(fields, "<token>")
        elif key.startswith("rq:worker:"):
            fields["state"] = fields["state"] in (b"busy", b"idle")  # as of its last heartbeat
        elif key == f"{PREFIX}held_back":
            fields = {name: count for name, count in fields.items() if count != b"0"}
        self.add(path, fields)

    def read_list(self, key, path):
        self.add(path, self.raw.lrange(key, 0, -1))

    def read_set(self, key, path):
        for member in self.raw.smembers(key):
            self.add(f"{path} has", member)

    def read_zset(self, key, path):
        for member, score in self.raw.zrange(key, 0, -1, withscores=True):
            if key == f"{PREFIX}actions":
                self.add(f"{path} {score}", member.split(b"\n"))
            else:
                score = _when(score, "seconds") if 1e9 < score < 1e10 else f"{score:.0f}"
                self.add(f"{path} {self.mask(member.decode())}", score)

    def read_stream(self, key, path):
        """Entries go by their run, step and type, since steps that run side by side come in any order."""
        seen = Counter()
        for _, fields in self.journals[key]:
            event, data = json.loads(fields.pop(b"event")), fields[b"data"]
            place = f"{path} {self.mask(fields[b'run'].decode())} {event.get('step', '-')} {event['type']}"
            if event.get("hash") == hashlib.sha256(data).hexdigest():
                event["hash"] = "<hash of the data>"  # a model's response has times in it
            if event["type"] == "document" and "<document>" in place:
                event["revision"] = "<any>"  # after the kill, either of its writers may go first
            if event["type"] == "files" and data.startswith(b"{"):
                fields[b"data"] = _files(event["volume"], json.loads(data))
            if event["type"] == "aborted" and fields[b"extra"]:  # a later version may add a traceback to the output
                fields[b"extra"] = json.loads(fields[b"extra"]).partition("\x1e\n--- traceback ---\n")[0]
            # How often a tool is entered again depends on timing.
            seen[place] += event["type"] not in ("intent", "waiting")
            self.add(f"{place} {seen[place]}", {"event": event} | {name.decode(): fields[name] for name in fields})


def _files(volume, change):
    change["bytes"] = zlib.decompress(base64.b64decode(change["bytes"]))
    if volume == "harness":  # its transcript has times in it, so its size varies
        change |= {"bytes": "<any>", "changed": [each[:3] for each in change["changed"]]}
    return change


def _when(seconds, unit):
    return f"<{unit}, {'ahead' if seconds > time.time() + DAY else 'now'}>"
