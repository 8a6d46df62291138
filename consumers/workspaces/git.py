"""A Git repository as a workspace's seed. Git runs on the worker, in a folder that no command can see."""

import asyncio
import inspect
import os
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.workspaces import process
from perdure.consumers.workspaces.base import MIB, ProcessSpec
from perdure.consumers.workspaces.disk import Disk, TooMuch
from perdure.consumers.workspaces.scratch import Scratch
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput, MissingRequirement
from perdure.state.common.redaction import without_secret
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, Tree

T = TypeVar("T")
Given: TypeAlias = T | Callable[[Any], T | Awaitable[T]]
Credential = str | SecretStr | tuple[str, str | SecretStr] | None

_PASSED_ON = re.compile(r"PATH|SSH_AUTH_SOCK|GIT_SSH_COMMAND|GIT_SSL_CA\w+|SSL_CERT_\w+|(?i:(https?|all|no)_proxy)")
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$PERDURE_GIT_USER" "$PERDURE_GIT_PASSWORD"; }; f'
_NAME = re.compile(r"(?![-/.])(?!.*(\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$))[^\x00-\x20\x7f~^:?*\[\\]{1,255}")
_ORIGIN = ".git/perdure-origin"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REFUSALS = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied|Host key verification|not found"
    r"|does not appear to be|dubious ownership|not allowed|not our ref|error: 4(?!08|29)|rejected\]|src refspec"
    r"|is not a (git-|remote)|certificate|mismatched algorithms|dumb http"
)
_DATABASE = re.compile(r"\.git/(HEAD|shallow|packed-refs|refs/.+|objects/(\w\w/\w+|pack/pack-\w+\.(pack|idx)))")
# A copy of the files has other inodes, and Git would store its index anew for that. Packing would store all anew.
_SETTINGS = {"core.checkStat": "minimal", "core.trustctime": "false", "gc.auto": "0", "maintenance.auto": "false"}


class Git:
    """Each of the first three may be a function of the context, which is called when a session first needs its files.

    Args:
        repository: A URL, or a path on the worker.
        ref: A branch, a tag or a whole commit id. By default the repository's own branch.
        credential: For HTTPS: a token, or a user's name and a password.
        depth: How many commits of history to bring, or None for all.
    """

    def __init__(
        self,
        repository: Given[str | os.PathLike[str]],
        ref: Given[str | None] = None,
        *,
        credential: Given[Credential] = None,
        depth: int | None = 1,
    ) -> None:
        self._repository = repository if callable(repository) else _address(repository)
        self._ref = ref if callable(ref) else _checked_ref(ref)
        self._credential = credential if callable(credential) else _login(credential)
        self._depth = None if depth is None else checks.count(depth, "Git's depth=")

    def __repr__(self) -> str:
        return "<Git>"

    async def push(self, ctx: Any, branch: str) -> str:
        """In a tool with workspace=True: push the workspace's HEAD to a branch, and return the commit's id.

        It never forces, and pushing a commit again changes nothing, so the tool can be `safe`.
        """
        if not isinstance(branch, str) or not _NAME.fullmatch(branch) or re.match(r"(HEAD|@)$|refs/", branch):
            raise ToolError(f"{checks.brief(branch)} is not a branch's name: pass one such as 'fix-rounding'.")
        if not isinstance(files := ctx.workspace, TreeFiles) or ".git/HEAD" not in files.tree:
            raise ToolError("The workspace has no Git repository to push.")
        # The model wrote this repository's settings and hooks, so only its objects and refs come out.
        kept = {path: node for path, node in files.tree.items() if node.kind == "file" and _DATABASE.fullmatch(path)}
        folders = {".git/objects", ".git/refs", *(parent for path in kept for parent in trees.parents(path))}
        async with self.__perdure__(ctx, files.scratch) as remote:
            if (origin := _origin(files.seed)) not in (None, remote.url) and callable(self._repository):
                raise ToolError(f"This run names {remote.url}, and its workspace is a clone of {origin}.")
            await asyncio.to_thread(remote.disk.write, kept | dict.fromkeys(folders, FOLDER))
            commit = await remote.git("rev-parse", "--verify", "HEAD^{commit}", is_local=True)
            await remote.git("push", "--quiet", "--", remote.url, f"{commit}:refs/heads/{branch}")
        return commit

    @asynccontextmanager
    async def __perdure__(self, ctx: Any, scratch: Scratch) -> AsyncIterator["Remote"]:
        try:
            url, login = _split(_address(await _value(self._repository, ctx)))
            ref, login = (
                _checked_ref(await _value(self._ref, ctx)),
                _login(await _value(self._credential, ctx)) or login,
            )
        except InvalidInput as error:
            raise ToolError(str(error)) from None
        disk = scratch.new_disk()
        try:
            yield Remote(url, ref, login, self._depth, disk)
        finally:
            scratch.discard(disk)


def check_installed() -> None:
    if shutil.which("git") is None:
        raise MissingRequirement("seed=Git(...) needs Git, and there is no git on PATH. Install the package 'git'.")


class Target(NamedTuple):
    commit: str
    ref: str
    """Its whole name, or the commit's id."""


class Remote:
    """One session's repository, with an empty folder to work in."""

    def __init__(self, url: str, ref: str | None, login: tuple[str, str] | None, depth: int | None, disk: Disk) -> None:
        self.url, self.disk = url, disk
        self._ref, self._login, self._depth = ref, login, depth

    async def look_up(self) -> Target:
        """Every session asks, even for a commit that is stored, so each has shown that it may read the repository."""
        ref = self._ref or "HEAD"
        names = ["HEAD"] if ref == "HEAD" or _COMMIT.fullmatch(ref) else [f"refs/heads/{ref}", f"refs/tags/{ref}", ref]
        listed = await self.git("ls-remote", "--symref", "--", self.url, *names, *(f"{name}^{{}}" for name in names))
        if _COMMIT.fullmatch(ref):
            return Target(ref, ref)
        commits = {name: commit for commit, name in re.findall(r"(?m)^([0-9a-f]{40})\t(.+)$", listed)}
        if (name := next((name for name in names if name in commits), None)) is None:
            what = f"branch or tag {checks.brief(ref)}. A commit needs its whole id" if self._ref else "default branch"
            raise ToolError(f"The repository {self.url} has no {what}.")
        default = re.search(r"(?m)^ref: (refs/heads/.+)\tHEAD$", listed) if name == "HEAD" else None
        return Target(commits.get(f"{name}^{{}}", commits[name]), default[1] if default else name)

    def identity(self, target: Target) -> list[object]:
        """What decides the files of a clone."""
        return [self.url, *target, self._depth]

    async def clone(self, target: Target) -> Tree:
        """Raises `Transient` if the ref has moved since it was looked up."""
        branch = target.ref.removeprefix("refs/heads/") if target.ref.startswith("refs/heads/") else None
        kept_as = f"refs/remotes/origin/{branch}" if branch else target.ref * target.ref.startswith("refs/tags/")
        depth = [f"--depth={self._depth}"] if self._depth else []
        await self.git("init", "--quiet", "--template=", is_local=True)
        await self.git("remote", "add", "--", "origin", self.url, is_local=True)
        await self.git("fetch", "--quiet", "--keep", "--no-tags", *depth, "origin", f"{target.ref}:{kept_as}")
        fetched = await self.git("rev-parse", "FETCH_HEAD", "FETCH_HEAD^{commit}", is_local=True)
        if target.commit not in fetched.split():
            raise Transient(f"{target.ref} of {self.url} moved while it was being fetched")
        place = ["-B", branch, "--track", kept_as] if branch else ["--detach", target.commit]
        await self.git("checkout", "--quiet", *place, is_local=True)
        for name, value in _SETTINGS.items():
            await self.git("config", name, value, is_local=True)
        Path(self.disk.path, _ORIGIN).write_bytes(os.fsencode(self.url))
        try:
            return await asyncio.to_thread(self.disk.scan, trees.MAX_BYTES, lambda path: path == ".git/FETCH_HEAD")
        except TooMuch as error:
            raise ToolError(f"A clone of {self.url} holds {error}.") from None

    async def git(self, *arguments: str, is_local: bool = False) -> str:
        """Raises `Transient` for what may pass, such as a network's failure."""
        env = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)} | {
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
            "GIT_CEILING_DIRECTORIES": os.path.dirname(self.disk.path),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
        }
        options = ["-c", "core.logAllRefUpdates=false", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]
        if self._login and self.url.startswith(("http://", "https://")):
            # For that host alone, so a redirect does not take it along.
            parts = urlsplit(self.url)
            options += ["-c", f"credential.{parts.scheme}://{parts.netloc}.helper={_HELPER}"]
            env |= {"PERDURE_GIT_USER": self._login[0], "PERDURE_GIT_PASSWORD": self._login[1]}
        spec = ProcessSpec(["git", *options, *arguments], env, self.disk.path)
        spec.disk, spec.written = 2 * trees.MAX_BYTES, [self.disk.path]
        result = await process.run(spec, MIB, lambda _: None)
        if result.exit_code == 0:
            return result.output.strip()
        said = result.stopped or " ".join(result.output.split())
        why = (
            f"git {arguments[0]} failed for {self.url}: {without_secret(said, self._login[1]) if self._login else said}"
        )
        is_final = is_local or result.stopped or _REFUSALS.search(said)
        raise (ToolError if is_final else Transient)(why[:1000])


def _origin(seed: Tree) -> str | None:
    """From the seed, which no command can change."""
    return os.fsdecode(seed[_ORIGIN].data) if _ORIGIN in seed else None


async def _value(given: Any, ctx: Any) -> Any:
    if not callable(given):
        return given
    value = await asyncio.to_thread(given, ctx)
    return await value if inspect.isawaitable(value) else value


def _address(given: object) -> str:
    """It is never shown as it came, since it may hold a password."""
    text = os.fspath(given).strip() if isinstance(given, str | os.PathLike) else ""
    if not text or text.startswith("-") or not codec.well_formed(text).isprintable() or len(text) > 2000:
        raise InvalidInput("Git's repository is not valid: pass a URL, such as 'https://HOST/OWNER/NAME', or a path.")
    return text if re.match(r"[^/]+:", text) else os.path.abspath(os.path.expanduser(text))


def _split(address: str) -> tuple[str, tuple[str, str] | None]:
    """A login in the URL would be stored with the repository's settings."""
    if found := re.fullmatch(r"(?i)(https?://)(?:([^/]*)@)?([\w.:\[\]-]+(?:/.*)?)", address):
        user, colon, password = map(unquote, (found[2] or "").partition(":"))
        return found[1].lower() + found[3], _login((user, password) if colon else user or None)
    if re.match(r"(?i)https?:|\w+://[^/@]*:[^/@]*@", address):
        raise InvalidInput("Git's repository is not a valid URL. Pass a password as credential=, which is for HTTPS.")
    return address, None


def _checked_ref(ref: object) -> str | None:
    if ref is not None and not (isinstance(ref, str) and _NAME.fullmatch(ref.strip())):
        raise InvalidInput(f"Git's ref is {checks.brief(ref)}: pass a branch, a tag or a whole commit id.")
    return ref and ref.strip()


def _login(given: object) -> tuple[str, str] | None:
    if given is None:
        return None
    pair = given if isinstance(given, tuple | list) else ("x-access-token", given)
    texts = [each.get_secret_value() if isinstance(each, SecretStr) else each for each in pair]
    if len(texts) != 2 or not all(isinstance(each, str) and each.strip().isprintable() for each in texts):
        raise InvalidInput("Git's credential= is not valid: pass a token, or a user's name and a password, as text.")
    return texts[0].strip(), texts[1].strip()
