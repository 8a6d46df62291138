"""A version's public surface as plain facts, and what a later one has broken of it."""


class Surface(dict):
    """`offers` may only grow. `demands`, such as a function's required parameters, may only shrink."""

    def __init__(self):
        super().__init__(offers={}, demands={})

    def offer(self, kind, name, value=True):
        self["offers"][f"{kind}: {name}"] = value

    def demand(self, kind, owner, names):
        self["demands"][f"{kind}: {owner}"] = sorted(names)

    def offer_json(self, kind, path, value):
        """The fields of a value that was really given, and their types."""
        if isinstance(value, dict):
            for name, each in value.items():
                self.offer(kind, f"{path}.{name}")
                self.offer_json(kind, f"{path}.{name}", each)
        elif isinstance(value, list):
            for each in value:
                self.offer_json(kind, f"{path}[]", each)
        elif value is not None:
            self.offer(kind, f"{path} is a {({str: 'string', bool: 'boolean'}).get(type(value), 'number')}")


def merged(*surfaces):
    return {part: {name: value for each in surfaces for name, value in each[part].items()} for part in Surface()}


def broken(release, today):
    found = []
    for name, value in release["offers"].items():
        if name not in today["offers"]:
            found.append(f"{name} is gone")
        elif not _holds(value, today["offers"][name]):
            found.append(f"{name} was {value!r}, and is {today['offers'][name]!r}")
    for name, required in release["demands"].items():
        found += [f"{name} now requires {each}" for each in today["demands"].get(name, ()) if each not in required]
    return found


def _holds(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return all(name in new and _holds(value, new[name]) for name, value in old.items())
    return old == new and isinstance(old, bool) == isinstance(new, bool)
