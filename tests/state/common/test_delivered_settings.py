"""Settings as people deliver them. Each works like the clean value, or is refused by name and not shown."""

import os
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from perdure import Agent, Client, InvalidInput
from perdure.consumers.llm.models import AgentModel
from perdure.ops.server import tokens
from perdure.state.common import encryption
from perdure.state.common.redaction import redact
from perdure.state.redis.store import Store
from support.programs import ROOT
from support.server import RedisServer

FORMS = ["{}\n", "{}\r", "{}\r\n", " {} ", "\ufeff{}\r\n", '"{}"', "'{}'\r", "\u201c{}\u201d", "\u00a0{}\u200b"]
SECRET = "s3cr3t-of-some-length"


@pytest.mark.parametrize("form", FORMS, ids=ascii)
def test_every_variable_means_what_its_clean_value_does(form, tmp_path):
    new, old = encryption.new_key(), encryption.new_key()
    clean = {
        "PERDURE_URL": "redis://:pw@127.0.0.1:1/3?min_replicas=1",
        "PERDURE_NAMESPACE": "shop",
        "PERDURE_ARCHIVE_URL": "sqlite:///archive.db",
        "PERDURE_ENCRYPTION_KEYS": f"{new},{old}",
        "PERDURE_TOKEN": SECRET,
    }
    os.environ.update({name: form.format(value) for name, value in clean.items()})
    given = Store(*(os.environ[f"PERDURE_{name}"] for name in ("URL", "NAMESPACE", "ARCHIVE_URL")))
    for store in (Store(), given):
        line = store.connection(1)
        assert (line.host, line.port, line.db, line.password, store.replicas) == ("127.0.0.1", 1, 3, "pw", 1)
        assert (store.keys.namespace, store.archive.location) == ("shop", str(tmp_path / "archive.db"))
    assert encryption.ring.held == encryption.Keyring(f"{new},{old}").held
    known = tokens.Tokens(None)
    assert (known.find(SECRET).name, known.find(f'"{SECRET}"').name, known.find(SECRET[1:])) == ("admin", "admin", None)


@pytest.mark.parametrize("empty", ["", "\n", '""', "\ufeff\r\n"], ids=ascii)
def test_an_empty_variable_is_unset_but_an_empty_token_is_refused(empty):
    os.environ.update({f"PERDURE_{name}": empty for name in ("NAMESPACE", "ARCHIVE_URL", "ENCRYPTION_KEYS", "TOKEN")})
    store = Store("memory://")
    assert (store.keys.namespace, store.archive, encryption.ring.encrypts) == ("perdure", None, False)
    with pytest.raises(InvalidInput, match="Set PERDURE_TOKEN"):
        tokens.Tokens(None)


@pytest.mark.parametrize("form", ["{}\r\n{}\r\n", '"{}", "{}"', "{} ,\n {},"])
def test_keys_may_be_on_lines_or_each_in_quotes(form):
    keys = encryption.new_key(), encryption.new_key()
    os.environ[encryption.VARIABLE] = form.format(*keys)
    encryption.load()
    assert encryption.ring.held == encryption.Keyring(",".join(keys)).held


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PERDURE_NAMESPACE", "redis://:s3cr3t@127.0.0.1"),
        ("PERDURE_ENCRYPTION_KEYS", "s3cr3t"),
        ("PERDURE_ENCRYPTION_KEYS", ",none"),
        ("PERDURE_ENCRYPTION_KEYS", ","),
        *(
            ("PERDURE_URL", url)
            for url in [
                "s3cr3t",
                '"redis://:s3cr3t@127.0.0.1',
                "PERDURE_URL=redis://:s3cr3t@127.0.0.1",
                "redis://:1#s3cr3t",
                "redis://127.0.0.1/0?password=ab#s3cr3t",
                "redis://127.0.0.1/0?password=ab&s3cr3t",
                "redis://127.0.0.1/0?password=ab&s3cr3t=1",
                "redis://127.0.0.1/0?ssl_ca_certs=s3cr3t",
                "redis://127.0.0.1/0?db=s3cr3t",
                "unix://:ab/s3cr3t@/nowhere",
                "redis+sentinel://127.0.0.1:1/s3cr3t@127.0.0.1/0",
                "redis+sentinel://127.0.0.1:1/g?s3cr3t@127.0.0.1/group",
                "redis+sentinel://127.0.0.1:1/g?sentinel_pasword=s3cr3t",
                "redis+sentinel://127.0.0.1:1/g?sentinel_password=ab#s3cr3t",
            ]
        ),
        *(
            ("PERDURE_ARCHIVE_URL", url)
            for url in [
                "postgresql://me:ab@s3cr3t@127.0.0.1/db",
                "postgresql://127.0.0.1:1/s3cr3t@127.0.0.1/db",
                "postgresql://127.0.0.1:1/db?application_name=s3cr3t@127.0.0.1:1/db",
                "postgresql://127.0.0.1:1?password=ab@s3cr3t",
                "postgresql://me:s3cr3t%zz@127.0.0.1/db",
                "postgresql://me:s3cr3t/db",
                "postgresql://127.0.0.1/db?password=ab&s3cr3t=1",
                "sqlite:///archive.db?key=s3cr3t",
            ]
        ),
    ],
)
def test_a_bad_value_is_refused_by_name_and_not_shown(variable, value):
    os.environ.update({"PERDURE_URL": "memory://", variable: value})
    with pytest.raises(InvalidInput, match=variable) as refused:
        Store()
    assert "s3cr3t" not in str(refused.value)


def test_a_misspelt_option_gets_the_right_name():
    with pytest.raises(InvalidInput, match=r"number 2 is unknown.*min_replicas=VALUE"):
        Store("redis://127.0.0.1:1/0?db=1&min_replica=1")


def test_an_option_with_a_bad_value_is_named():
    with pytest.raises(InvalidInput, match="socket_timeout= cannot have that value"):
        Store("redis+cluster://127.0.0.1:1?socket_timeout=abc")


@pytest.mark.parametrize(
    ("url", "password", "location"),
    [
        ("redis://:p@ss@127.0.0.1:1/0", "p@ss", "redis://127.0.0.1:1/0"),
        ("redis://127.0.0.1:1/0?username=me@example.com&password=p@ss", "p@ss", "redis://127.0.0.1:1/0"),
        ("redis://:pw@127.0.0.1:1/0?max_connections=5&socket_timeout=3", "pw", "redis://127.0.0.1:1/0"),
        ("redis://:pw@127.0.0.1:1/0#main", "pw", "redis://127.0.0.1:1/0"),
        ("unix:///run/user@1000/redis.sock?password=p@ss", "p@ss", "unix:///run/user@1000/redis.sock"),
        ("redis+sentinel://:pw@127.0.0.1:1/g?sentinel_password=p@ss", "pw", "redis+sentinel://127.0.0.1:1/g"),
    ],
)
def test_a_url_with_one_meaning_is_taken(url, password, location):
    store = Store(url)
    assert (store.connection(1).password, store.location) == (password, location)


def test_postgres_takes_the_marks_that_libpq_does():
    archive = Store("memory://", archive="postgresql://me:12#3?4@127.0.0.1:1/db?sslmode=disable").archive
    assert archive.location == "PostgreSQL at 127.0.0.1:1/db"


def test_an_archive_whose_name_took_in_a_line_end_is_still_found(tmp_path):
    (tmp_path / "archive.db\n").touch()
    assert Store("memory://", archive="sqlite:///archive.db\n").archive.location == str(tmp_path / "archive.db\n")


def test_a_password_that_reads_as_an_address_never_leads_there(site, tmp_path):
    with RedisServer(tmp_path / "other") as other:
        for rest in ("#x", "?x", "/x", "/0#x", "/0?x", "?db=1#", "?client_name=x", "/0?client_name=x", "/?password="):
            for user, password in [
                ("", f"{other.port}{rest}"),
                ("127.0.0.1", f"{other.port}{rest}"),
                ("me", f"x@127.0.0.1:{other.port}{rest}"),
            ]:
                with pytest.raises(InvalidInput, match="percent-encode") as refused:
                    Client(f"redis://{user}:{password}@127.0.0.1:{site.server.port}/0").enqueue("note")
                assert str(other.port) not in str(refused.value)
        site.raw.execute_command("ACL", "SETUSER", "me", "on", f">{password}", "~*", "&*", "+@all")
        with Client(f"redis://me:{quote(password, safe='')}@127.0.0.1:{site.server.port}/0") as client:
            assert [client.enqueue("note").id] == [run.id for run in site.client.pending()]
        assert other.raw.dbsize() == 0


def test_a_file_of_tokens_from_windows():
    os.environ["SHOP"] = f'"{SECRET}"\r'
    Path("tokens.toml").write_bytes('\ufeff[shop]\r\nrole = "read"\r\nsecret_env = "SHOP "\r\n'.encode())
    assert tokens.Tokens(Path("tokens.toml")).find(SECRET).name == "shop"
    with pytest.raises(InvalidInput, match="PERDURE_TOKENS_FILE") as refused:
        tokens.Tokens(Path(SECRET))
    assert SECRET not in str(refused.value)


def test_compose_env_keeps_the_secrets_of_an_edited_file():
    kept = "\ufeffREDIS_PASSWORD=one\r\nexport PERDURE_TOKEN = 'two'\r\nMETRICS_TOKEN=\"\"\r\n".encode()
    Path(".env").write_bytes(kept)
    for _ in range(2):
        subprocess.run([ROOT / "scripts/compose-env"], check=True, capture_output=True)
    added = Path(".env").read_bytes().removeprefix(kept).split()
    assert [line.partition(b"=")[0] for line in added] == [b"METRICS_TOKEN", b"GRAFANA_PASSWORD"]
    Path(".env").write_text("REDIS_PASSWORD=one\n", "utf-16")
    assert b"not UTF-8" in subprocess.run([ROOT / "scripts/compose-env"], capture_output=True).stderr


@pytest.mark.parametrize("form", FORMS, ids=ascii)
def test_a_providers_key_is_cleaned_and_the_apps_own_is_only_hidden(form):
    os.environ.update(OPENAI_API_KEY=form.format("dummy"), OPENAI_BASE_URL=form.format("http://127.0.0.1:1/v1/"))
    os.environ["BANK_API_KEY"] = own = form.format(SECRET)
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = form.format("http://127.0.0.1:1")
    client = AgentModel(Agent("a", "openai-chat:m"), "openai-chat:m", {}).model.client
    assert (client.api_key, client.base_url, os.environ["BANK_API_KEY"]) == ("dummy", "http://127.0.0.1:1/v1/", own)
    assert os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://127.0.0.1:1"
    assert "s3cr3t" not in redact(f"Illegal header value {own.encode()!r}")
