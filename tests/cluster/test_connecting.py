"""A cluster's URL, its number of partitions, and the ways in which clusters are set up."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import trustme

from perdure import Admin, Client, IncompatibleStore, InvalidInput, NotFound, StoreError, StoreUnavailable, WrongKey
from perdure.state.common import encryption
from perdure.state.redis import partitions
from support import ledger
from support.cluster import Node, name_in
from support.programs import ROOT
from support.server import free_port
from support.stores import everything


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("rediscluster://127.0.0.1:1", "start the URL with redis+cluster://"),
        ("redis://:s3cr3t@127.0.0.1:1,127.0.0.1:2", "start the URL with redis+cluster://"),
        ("redis://127.0.0.1:1?cluster=true", "start the URL with redis+cluster://"),
        ("redis://127.0.0.1:1?partitions=4", "start the URL with redis+cluster://"),
        ("redis+cluster://", "HOST:PORT,HOST:PORT"),
        ("redis+cluster://127.0.0.1:1,,127.0.0.1:2", "HOST:PORT,HOST:PORT"),
        ("redis+cluster://127.0.0.1:99999", "HOST:PORT,HOST:PORT"),
        ("redis+cluster://127.0.0.1:1/3", "only database 0"),
        ("redis+cluster://127.0.0.1:1?db=3", "only database 0"),
        ("redis+cluster://127.0.0.1:1?partition=4", "partitions=VALUE"),
        ("redis+cluster://:s3cr3t/x@127.0.0.1:1", "percent-encode"),
        *((f"redis+cluster://127.0.0.1:1?partitions={n}", "power of two") for n in ("", 0, 12, 2048, -4, "many")),
    ],
)
def test_a_bad_url_names_its_fix(url, fix):
    with pytest.raises(InvalidInput, match=re.escape(fix)) as refusal:
        Client(url)
    assert "s3cr3t" not in str(refusal.value)


def test_the_tags_are_part_of_the_format_and_spread_evenly():
    assert [partitions.tag_of(n) for n in (0, 1, 2, 3, 1023)] == ["460", "716", "3120", "356", "430"]
    assert len({partitions.slot_of(n) for n in range(1024)}) == 1024
    for count, nodes, most in ((16, 3, 6), (16, 6, 3), (16, 4, 4), (64, 6, 11), (1024, 100, 11)):
        assert max(Counter(partitions.slot_of(n) * nodes // 16384 for n in range(count)).values()) == most


def test_the_wrong_kind_of_url_is_refused_with_the_right_one(site, elsewhere):
    node = site.cluster.nodes[0]
    wanted = f"Use redis+cluster://127.0.0.1:{node.port}"
    assert wanted in site.cli("worker", "apps.tasks:app", "--url", node.url, code=1).err
    with pytest.raises(StoreError, match=re.escape(wanted)), Client(node.url) as client:
        client.enqueue("note")
    single = f"redis+cluster://127.0.0.1:{elsewhere.server.port}"
    wanted = f"Use redis://127.0.0.1:{elsewhere.server.port}"
    assert wanted in site.cli("worker", "apps.tasks:app", "--url", single, code=1).err
    with pytest.raises(StoreError, match=re.escape(wanted)), Client(single) as client:
        client.enqueue("note")
    assert site.raw.keys() == elsewhere.raw.keys() == []


def test_any_one_node_leads_to_the_others_and_none_is_an_outage(site):
    replica, dead = site.cluster.nodes[-1].port, free_port()
    with Client(site.cluster.url_of([dead, replica])) as client:
        ids = {client.enqueue("note", session=name_in(n)).id for n in range(16)}
    assert {run.id for run in site.client.pending()} == ids
    with pytest.raises(StoreUnavailable, match=f"{dead}"), Client(site.cluster.url_of([dead])) as client:
        client.enqueue("note")


def test_the_first_write_fixes_the_number_of_partitions(site):
    four, many = (f"{site.url}&partitions={count}" for count in (4, 64))
    site.cli("status", "--url", many)
    assert (site.admin.doctor().problems, site.client.session("s").messages(), site.raw.keys()) == ([], [], [])
    with Client(four) as client:
        run = client.enqueue("note", session="s")
    site.is_unchecked, stored = True, everything(site.raw)
    for url in (site.url, many):
        assert "Put partitions=4 in the URL" in site.cli("worker", "apps.tasks:app", "--url", url, code=1).err
        with Client(url) as client:
            for partition in (0, 2, 15):
                session = client.session(name_in(partition))
                for use in (session.messages, session.reset, client.run(run.id).info, client.pending):
                    with pytest.raises(IncompatibleStore, match="has 4 partitions"):
                        use()
    assert everything(site.raw) == stored
    with Client(many, namespace="other") as client, pytest.raises(NotFound):
        client.run(run.id).info()


def test_a_partition_that_is_unused_still_wants_the_namespaces_key(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(encryption.VARIABLE, encryption.new_key())
        with Client(site.url) as client:
            client.enqueue("note", session=name_in(3))
    site.is_unchecked = True
    with Client(site.url) as client, pytest.raises(WrongKey):
        client.enqueue("note", session=name_in(9))


@pytest.mark.parametrize("count", [1, 8])
def test_a_cluster_of_one_shard(own_site, count):
    site = own_site(primaries=1, replicas=0, partitions=count)
    site.worker(app="crossing")
    runs = [site.client.enqueue("charge", {"order": "7"}, session=str(n), key=str(n)) for n in range(8)]
    runs += [site.client.enqueue("narrow") for _ in range(8)]
    assert len({run.result(40) for run in runs}) == 2
    assert (ledger.count("charge"), site.admin.doctor().warnings) == (1, [])


def test_an_acl_user_over_tls_with_nodes_that_announce_names(own_site, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("server.pem")
    settings = ["--tls-ca-cert-file", tmp_path / "ca.pem", "--tls-auth-clients", "no", "--tls-cluster", "yes"]
    settings += ["--tls-cert-file", tmp_path / "server.pem", "--tls-key-file", tmp_path / "server.pem"]
    secure = {}

    def make(folder, *others):
        node = Node(folder, *others, "--tls-port", port := free_port())
        secure[node] = port
        return node

    site = own_site(*settings, "--cluster-announce-hostname", "localhost", replicas=0, make=make)
    rules = re.search(r"ACL SETUSER perdure on >PASSWORD (.*)", (ROOT / "docs/guides/deployment.md").read_text())[1]
    for node in secure:
        node.raw.execute_command("ACL", "SETUSER", "perdure", "on", ">s3cr3t#", *rules.split())
    url = f"rediss+cluster://perdure:s3cr3t%23@localhost:{secure[site.cluster.nodes[1]]}?ssl_ca_certs=ca.pem"
    worker = site.worker(app="crossing", PERDURE_URL=url)
    with Client(url) as client, Admin(url) as admin:
        runs = [
            client.enqueue(task, session=name_in(n), key=f"{task}{n}") for n in range(16) for task in ("narrow", "flow")
        ]
        assert [[event.type for event in run.events(timeout=40)][-1] for run in runs] == ["ended"] * 32
        found = admin.doctor()
    assert [node.address for node in found.nodes] == sorted(f"localhost:{port}" for port in secure.values())
    assert found.problems == [] and "WARNING" not in worker.err
    for wrong, fix in ((url.replace("%23", ""), "password"), (url.partition("?")[0], "certificate")):
        refused = site.cli("status", "--url", wrong, code=1).err
        assert fix in refused and "s3cr3t" not in refused


def test_rq_info_shows_one_partition_from_its_node(site):
    for _ in range(3):
        site.client.enqueue("note", session=name_in(5, f"s{_}-"))
    site.client.enqueue("note", session=name_in(6))
    command = [Path(sys.executable).with_name("rq"), "info", "--raw", "-Q", "--url", site.cluster.owner(5).url]
    env = os.environ | {"RQ_KEY_PREFIX": f"rq:{{{partitions.tag_of(5)}}}"}
    shown = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "queue perdure.default 3" in shown.stdout, shown.stderr
