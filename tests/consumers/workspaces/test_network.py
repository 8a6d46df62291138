"""A Sandbox that may reach only the hosts that it lists."""

import socket
import ssl

import pytest
import trustme

from perdure.consumers.workspaces import proxy
from perdure.workspaces import Sandbox
from support.repositories import http_server
from support.workspaces import bash, serve


def echo(request, body):
    return 200, {}, f"{request.headers['host']} {request.path} {body.decode()}\n".encode()


def test_commands_reach_the_listed_hosts_and_no_other(site, tmp_path):
    other = site.stack.enter_context(http_server(echo))
    listed = site.stack.enter_context(http_server(echo))
    moved = site.stack.enter_context(http_server(lambda *_: (302, {"location": f"http://{other.address}/"}, b"")))
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    secure = site.stack.enter_context(http_server(echo, context))
    network = [listed.address, moved.address, f"LocalHost:{secure.server_port}"]
    do = serve(site, Sandbox(network=network, seed={"ca.pem": authority.cert_pem.bytes()}))
    plain, tunnelled, *refused = do(
        bash(f"curl -s -H 'Host: elsewhere' -d data 'http://{listed.address}/a?b' http://{listed.address}/c"),
        bash(f"curl -sS --cacert ca.pem https://localhost:{secure.server_port}/"),
        bash(f"curl -s http://{listed.address}/ http://{other.address}/"),
        bash(f"curl -sL http://{moved.address}/"),
        bash(f"curl -s http://{listed.address}@{other.address}/"),
        bash(f"curl -sv --proxytunnel http://{other.address}/"),
    )
    assert plain == f"{listed.address} /a?b data\n{listed.address} /c data\n"
    assert tunnelled == f"localhost:{secure.server_port} / \n"
    assert [f"{other.address} is not among the hosts" in each for each in refused] == [True] * 4
    (direct,) = do(bash(f"echo > /dev/tcp/127.0.0.1/{other.server_port}"))
    assert ("refused" in direct, other.paths) == (True, [])


@pytest.mark.parametrize(
    ("entry", "reached"),
    [
        ("example.test", {"example.test:443", "example.test:8443"}),
        (" Example.test.:443", {"example.test:443"}),
        ("*.example.test", {"a.example.test:443", "a.b.example.test:443"}),
    ],
)
def test_what_an_entry_covers(entry, reached):
    names = ["example.test", "a.example.test", "a.b.example.test", "anexample.test", "example.test.other"]
    (host,) = proxy.hosts_in([entry])
    asked = [*((name, 443) for name in names), ("example.test", 8443)]
    assert {f"{name}:{port}" for name, port in asked if host.covers(name, port)} == reached


def test_a_name_under_a_wildcard_cannot_lead_to_the_workers_machine(site, monkeypatch):
    server, resolve = site.stack.enter_context(http_server(echo)), socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: resolve("127.0.0.1" if host.endswith(".test") else host, *rest)
    )
    do = serve(site, Sandbox(network=["*.wild.test", "exact.test"]))
    wild, exact = do(*(bash(f"curl -s http://{name}:{server.server_port}/") for name in ("a.wild.test", "exact.test")))
    assert ("cannot be reached" in wild, exact) == (True, f"exact.test:{server.server_port} / \n")
