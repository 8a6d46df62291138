"""Hosts as network namespaces on a bridge, for a program that runs inside namespaces of its own."""

import itertools
import os
import sys
from pathlib import Path

from support import programs

GATEWAY = "10.9.0.1"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
_numbers = itertools.count(2)


def run_apart(program, *arguments):
    """It can reach no other network, and all that it starts ends with it."""
    own = ["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return programs.run("unshare", *own, sys.executable, program, *arguments)


def shell(commands):
    programs.run("sh", "-ec", commands, env={"PATH": PATH})


def make_bridge():
    assert os.getpid() == 1, "Start this program with run_apart."
    shell(
        "mount -t tmpfs none /run; ip link set lo up;"
        f"ip link add hub type bridge; ip address add {GATEWAY}/24 dev hub; ip link set hub up"
    )


class Host:
    def __init__(self, name):
        number = next(_numbers)
        self.name, self.address, self._cable = f"{name}{number}", f"10.9.0.{number}", f"v{number}"
        inside = f"ip -n {self.name}"
        shell(
            f"ip netns add {self.name}; ip link add {self._cable} type veth peer name eth0 netns {self.name};"
            f"ip link set {self._cable} master hub up; {inside} address add {self.address}/24 dev eth0;"
            f"{inside} link set eth0 up; {inside} link set lo up"
        )

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    def cut_off(self):
        """Its packets vanish, and nothing tells it so."""
        shell(f"ip link set {self._cable} nomaster")

    def reconnect(self):
        shell(f"ip link set {self._cable} master hub")
