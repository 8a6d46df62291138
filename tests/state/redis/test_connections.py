"""TLS, ACL users and unix sockets, with every kind of process. No password may appear in any output."""

import re
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme

from perdure import Client, PerdureError
from support import eventually, ledger
from support.server import RedisServer, free_port
from support.site import TESTS, Site

PASSWORD = "s3cr3t/@?#word"
ENCODED = quote(PASSWORD, safe="")
# The user that the docs give, so that they cannot go stale.
RULES = re.search(
    r"ACL SETUSER perdure on >PASSWORD (.*)", (Path(TESTS).parent / "docs/guides/deployment.md").read_text()
)[1]


@pytest.fixture
def guarded(tmp_path):
    """A server with a URL of each kind. Only the test's own connection has the default user."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    authority.issue_cert("worker").private_key_and_cert_chain_pem.write_to_path("client.pem")
    tls = ["--tls-port", port, "--tls-ca-cert-file", tmp_path / "ca.pem"]
    tls += ["--tls-cert-file", tmp_path / "server.pem", "--tls-key-file", tmp_path / "server.pem"]
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has at most 107 bytes
        RedisServer(tmp_path / "redis", *tls, "--unixsocket", f"{short}/s") as server,
    ):
        server.raw.execute_command("ACL", "SETUSER", "perdure", "on", f">{PASSWORD}", *RULES.split())
        site = Site(tmp_path, server.url, server)
        site.urls = {
            "acl": f"redis://perdure:{ENCODED}@127.0.0.1:{server.port}/0",
            "tls": f"rediss://perdure:{ENCODED}@127.0.0.1:{port}/0?ssl_certfile=client.pem&ssl_ca_certs=ca.pem",
            "unix": f"unix://{short}/s?username=perdure&password={ENCODED}",
        }
        yield site
        site.close()
        assert not any("s3cr3t" in command.out + command.err for command in site.commands)


@pytest.mark.parametrize("kind", ["acl", "tls", "unix"])
def test_everything_works_over(guarded, kind):
    site, url = guarded, guarded.urls[kind]
    worker, api = site.worker(app="desk", PERDURE_URL=url), site.api(PERDURE_URL=url)
    with Client(url) as client:
        assert client.submit("parrot", "hello").result(40) == "hello"
        waiting = client.enqueue("listen")
        site.reaches(waiting, "waiting")
        site.raw.client_kill_filter(user="perdure")
        waiting.signal("go")
        assert [event.type for event in waiting.events()][-1] == "ended"
        assert client.enqueue("pay").result(40) == "receipt"
    found = api.metrics()
    assert (found["workers"], found["redis_memory_used_bytes"] > 0, ledger.count("pay")) == (1, True, 1)
    assert "problems: 0" in site.cli("doctor", "--url", url).out
    assert "WARNING" not in worker.err.partition("is ready")[0]
    assert {entry["object"] for entry in site.raw.acl_log()} <= {"config|get", "client|setinfo"}


@pytest.mark.slow
def test_failures_are_explained_without_the_password(guarded):
    site, urls = guarded, guarded.urls
    site.raw.execute_command("ACL", "SETUSER", "narrow", "on", f">{PASSWORD}", "~other:*", "+@all")
    for url, cause in [
        (urls["acl"].replace("word", "wrong"), "user name or password"),
        (urls["unix"].replace("=perdure", "=nobody"), "user name or password.*unix://"),
        (urls["acl"].replace("perdure:", "narrow:"), "ACL"),
        (urls["tls"].replace("&ssl_ca_certs=ca.pem", ""), "certificate"),
        (urls["tls"].replace("ca.pem", "missing.pem"), "cannot be used.*a port that has TLS"),
        (urls["unix"].replace("/s?", "/gone?"), "cannot be used"),
        (urls["acl"].replace(ENCODED, PASSWORD), "percent-encode"),
    ]:
        with pytest.raises(PerdureError, match=cause) as refused, Client(url) as client:
            client.enqueue("note")
        assert "s3cr3t" not in str(refused.value)
    wrong = urls["acl"].replace("word", "wrong")
    for command in (["status"], ["worker", "apps.tasks:app"]):
        assert "user name or password" in site.cli(*command, "--url", wrong, code=1).err
    api = site.api(PERDURE_URL=wrong)
    assert "s3cr3t" not in str(api.submit(502, task="t"))
    assert (api.metrics(), eventually(lambda: "user name or password" in api.command.err)) == ({"redis_up": 0}, True)
