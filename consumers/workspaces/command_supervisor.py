"""A program of its own, between a worker and a command. It enforces the limits, and leaves nothing running.

It reads one JSON line from the socket whose descriptor is its argument, and writes one when the command has ended.
That socket's closing, which the worker's death brings about too, ends the command. It imports nothing of perdure's.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import socket
import sys
import time

_POLL_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36
_NS_GET_USERNS = 0xB701
_PAGE = resource.getpagesize()


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process, [])
    return found


def _memory(process: int) -> int:
    """The process's memory, without mapped files."""
    try:
        with open(f"/proc/{process}/status", "rb") as file:
            return sum(int(line.split()[1]) for line in file if line.startswith((b"RssAnon", b"RssShmem"))) * 1024
    except OSError:
        return 0


def _disk_use(folder: str, limit: int) -> int:
    used, ahead = 0, [folder]
    while ahead and used <= limit:
        try:
            with os.scandir(ahead.pop()) as entries:
                for entry in entries:
                    used += max(entry.stat(follow_symlinks=False).st_blocks * 512, _PAGE)
                    ahead += [entry.path] * entry.is_dir(follow_symlinks=False)
        except OSError:
            continue
    return used


def _start(order: dict[str, object], arguments: list[str], env: dict[str, str]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        if isinstance(most := order["disk"], int):
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with open("/proc/self/oom_score_adj", "w") as file:
                file.write("1000")  # if the host runs out between two looks, this goes before the worker
        os.chdir(str(order["folder"]))
        os.execvpe(arguments[0], arguments, env)
    except OSError as error:
        os.write(2, f"{arguments[0]}: {error.strerror}\n".encode())
    os._exit(127)


def _listen_inside(container: int, ports: list[int], control: socket.socket) -> None:
    """Give the worker listening sockets of the container's own network, which are its only ways out."""
    if helper := os.fork():
        os.waitpid(helper, 0)
        return
    try:
        network = os.open(f"/proc/{container}/ns/net", os.O_RDONLY)
        for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
            if ctypes.CDLL(None).setns(namespace, 0):
                raise OSError("setns")
        # Its loopback may not be up yet, and it has no other.
        listeners = [socket.create_server(("0.0.0.0", port)) for port in ports]
        socket.send_fds(control, [b"\n"], [listener.fileno() for listener in listeners])
    finally:
        os._exit(0)


def _watch(order: dict[str, int], folders: list[str], child: int, control: socket.socket) -> dict[str, object]:
    worker, started, next_disk_look = os.getppid(), time.monotonic(), time.monotonic() + 0.25
    signal.signal(signal.SIGCHLD, lambda *_: None)
    ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                code = os.waitstatus_to_exitcode(reaped[1])
                return {"code": code if code >= 0 else 128 - code}
        ready = select.select([control.fileno(), ended], [], [], _POLL_SECONDS)[0]
        if control.fileno() in ready or os.getppid() != worker:
            return {"stopped": "asked"}
        if ended in ready:
            os.read(ended, 4096)
        if order["seconds"] and time.monotonic() - started > order["seconds"]:
            return {"stopped": "seconds"}
        if order["memory"]:
            if len(processes := _descendants()) > order["processes"]:
                return {"stopped": "processes"}
            if sum(map(_memory, processes)) > order["memory"]:
                return {"stopped": "memory"}
        if order["disk"] and (looked := time.monotonic()) > next_disk_look:
            if sum(_disk_use(folder, order["disk"]) for folder in folders) > order["disk"]:
                return {"stopped": "disk"}
            next_disk_look = looked + max(0.25, 20 * (time.monotonic() - looked))


def _end_all(child: int) -> None:
    """Orphans come to us, so once we have no children there is nothing left."""
    while True:
        for target in (-child, *_descendants()):
            try:
                os.kill(target, signal.SIGKILL)
            except OSError:
                continue
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        time.sleep(0.002)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    order = json.loads(control.makefile("rb").readline() or "null")
    if order is None:
        return
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if order["lock"] is not None:
        os.set_inheritable(order["lock"], False)
    arguments = order["arguments"]
    if order["ports"]:
        (told, tell), (held, release) = os.pipe(), os.pipe()
        for descriptor in (tell, held):
            os.set_inheritable(descriptor, True)
        arguments[1:1] = ["--info-fd", str(tell), "--block-fd", str(held)]
    child = _start(order, arguments, order["env"])
    try:
        if order["ports"]:
            os.close(tell)
            with open(told, "rb") as info:
                if about := info.read():
                    _listen_inside(json.loads(about)["child-pid"], order["ports"], control)
            os.write(release, b"\n")
        verdict = _watch(order, order["written"], child, control)
    finally:
        _end_all(child)
    control.sendall(json.dumps(verdict).encode())


if __name__ == "__main__":
    try:
        main()
    except ConnectionError:  # the worker is gone
        sys.exit(1)
