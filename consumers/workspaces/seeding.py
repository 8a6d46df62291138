"""Choose a session's seed, and see that a large one is stored, once for all its sessions."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from weakref import WeakValueDictionary

from pathspec import GitIgnoreSpec

from perdure.consumers.errors import Transient
from perdure.consumers.workspaces import git, ignoring
from perdure.consumers.workspaces.base import NoSeed, Opening
from perdure.consumers.workspaces.disk import Disk, TooMuch
from perdure.consumers.workspaces.git import Git
from perdure.state.common import codec
from perdure.state.common.errors import CorruptData, InvalidInput, StoreError
from perdure.state.model import trees
from perdure.state.model.trees import Tree
from perdure.state.partitions import seeds
from perdure.state.queries.snapshots import Located
from perdure.state.queries.volumes import Seed, SeedRef

SeedOption = Mapping[str, str | bytes] | str | os.PathLike[str] | Git | None

_SHARED_FROM_BYTES = 256 * 1024


class Seeding:
    def __init__(self, given: SeedOption, ignore: GitIgnoreSpec, max_bytes: int, *, with_history: bool) -> None:
        self.git = given if isinstance(given, Git) else None
        self._folder = os.path.abspath(given) if isinstance(given, str | os.PathLike) else None
        self._files: Tree = {}
        if given is not None and not self.is_project:
            trees.put_all(self._files, given, "seed=")
        self._ignore, self._max_bytes, self._with_history = ignore, max_bytes, with_history
        self._cloning = WeakValueDictionary[tuple[object, str], asyncio.Lock]()

    @property
    def is_project(self) -> bool:
        """Whether it is a folder or a repository, whose .gitignore files count."""
        return bool(self.git or self._folder)

    def check(self) -> None:
        if self.git:
            git.check_installed()
        _ = self._fixed

    async def choose(self, opening: Opening) -> tuple[Seed | None, bool]:
        """Also says whether a shared seed was chosen just now. The first choice stands, so a retry gets the same."""
        if not (self.is_project or self._files):
            return None, False
        fixed = None if self.git else await asyncio.to_thread(lambda: self._fixed)
        if fixed and not fixed.ref:
            return fixed if fixed.tree else None, False
        user, cached = Located(opening.volumes.pipeline, opening.session), opening.volumes.seeds
        if is_new := not (noted := (await user.pipeline.run(seeds.note(user.session))).seed):
            ref = await (_stored(opening, user, fixed) if fixed else self._cloned(opening, user))
            noted = (await user.pipeline.run(seeds.note(user.session, seed=str(ref)))).seed or str(ref)
            await seeds.hold(user, ref.id, grace=0)
        ref = SeedRef.parse(noted)
        return Seed(await cached.load(user.pipeline.all, ref), ref), is_new

    async def _cloned(self, opening: Opening, user: Located) -> SeedRef:
        try:
            async with asyncio.timeout(opening.seconds) as limit:
                return await self._clone(opening, user)
        except (StoreError, CorruptData):
            raise
        except Exception as error:
            too_slow = Transient(f"it took more than the step's timeout of {opening.seconds:g} s")
            raise NoSeed from too_slow if limit.expired() else error

    async def _clone(self, opening: Opening, user: Located) -> SeedRef:
        assert self.git is not None
        async with self.git.__perdure__(opening.context, opening.scratch) as remote:
            target = await remote.look_up()
            id = codec.digest(b"\xfe" + codec.to_json([*remote.identity(target), self._with_history]))[:32]
            async with self._cloning.setdefault((opening.scratch, id), asyncio.Lock()):
                if found := await seeds.hold(user, id):
                    return found
                tree = await remote.clone(target)
                if not self._with_history:
                    trees.remove(tree, ".git")
                digest = await asyncio.to_thread(trees.digest, tree)
                return await _stored(opening, user, Seed(tree, SeedRef(id, digest)))

    @cached_property
    def _fixed(self) -> Seed:
        """A folder is read once, when the worker starts."""
        try:
            tree = self._files if self._folder is None else self._scanned(Disk(self._folder))
            if too_much := trees.excess(size := trees.size_of(tree), len(tree), self._max_bytes):
                raise TooMuch(too_much)
        except TooMuch as error:
            raise InvalidInput(f"The workspace's seed= holds {error}. Raise max_bytes=, or leave some out.") from None
        except OSError as error:
            raise InvalidInput(f"The workspace's seed= cannot be read: {error}. Name a folder, or Git(URL).") from None
        if size + 100 * len(tree) < _SHARED_FROM_BYTES:
            return Seed(tree)
        return Seed(tree, SeedRef(digest := trees.digest(tree), digest))

    def _scanned(self, disk: Disk) -> Tree:
        ignores = ignoring.Ignoring(self._ignore, (), disk.read)
        return disk.scan(self._max_bytes, ignores, repair=False)


async def _stored(opening: Opening, user: Located, seed: Seed) -> SeedRef:
    assert seed.ref is not None
    if (ref := await seeds.store(user, seed.ref, seeds.content(seed.tree))) == seed.ref:
        opening.volumes.seeds.keep(ref, seed.tree)
    return ref
