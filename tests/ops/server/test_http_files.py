"""A session's files, diff and forks over HTTP."""

from pathlib import Path
from urllib.parse import quote

import pytest

from perdure.ops.server import tokens
from perdure.state.model.trees import FOLDER, Node
from support.trees import store_tree

PAGE = b"<script>alert(1)</script>"
FILE = Path("tokens.toml")


def test_files_are_listed_in_pages_and_downloaded_also_from_the_archive(archive, site):
    names = ["a/page.html", 'b"\r\nX-Added: 1', "c+é&", "\udcff"]
    tree = {name: Node("file", PAGE, 0o644) for name in names} | {"a": FOLDER, "link": Node("link", b"a/page.html")}
    session, api, base = store_tree(site, "x/files", tree), site.api(), "/v1/sessions/x%2Ffiles"

    assert site.admin.archive(idle=0) == 1
    first = api.ask("GET", f"{base}/files", limit=2)
    assert first["items"][0] == {"path": names[0], "kind": "file", "size": len(PAGE), "mode": 0o644, "target": None}
    session.write_files({"0 before the cursor": ""})
    rest = api.ask("GET", f"{base}/files", limit=3, cursor=first["cursor"])
    listed = [each["path"] for each in first["items"] + rest["items"]]
    assert (listed, rest["cursor"]) == (sorted([*names, "link"]), None)

    for route, content in [
        ("diff", session.diff()),
        *((f"file?path={quote(name, errors='surrogateescape')}", PAGE) for name in names),
    ]:
        site.admin.archive(idle=0)
        response = api.get(f"{base}/{route}")
        assert (response.content, response.headers["content-type"]) == (content, "application/octet-stream")
        assert response.headers["content-disposition"].startswith("attachment; filename*=UTF-8''")
        assert (response.headers["x-content-type-options"], "x-added" in response.headers) == ("nosniff", False)

    for path in ("a", "link", "../a", "missing", ""):
        assert api.get(f"{base}/file", params={"path": path}).json()["error"]["code"] == "not_found"
    api.ask("GET", f"{base}/files", status=422, cursor="0")
    for route in ("files", "file", "diff"):
        assert "no session 'nobody'" in api.get(f"/v1/sessions/nobody/{route}?path=a").json()["error"]["message"]

    site.admin.archive(idle=0)
    assert api.ask("POST", f"{base}/fork", {"id": "copy"}, status=201) == {"id": "copy"}
    assert site.client.session("copy").files() == session.files()
    api.ask("POST", f"{base}/fork", {"id": "copy"}, status=409)
    api.ask("POST", "/v1/sessions/nobody/fork", status=404)
    schema = api.ask("GET", "/openapi.json")["paths"]["/v1/sessions/{session_id}/diff"]["get"]["responses"]
    assert list(schema["200"]["content"]) == ["application/octet-stream"]
    assert list(schema["4XX"]["content"]) == ["application/json"]


@pytest.mark.parametrize("confines", [("ann", []), (None, ["hers"])], ids=["principal", "agents"])
def test_a_confined_token_reads_and_forks_its_own_and_learns_nothing_of_others(site, confines):
    secret = tokens.add(FILE, "ann", "produce", *confines)
    for name in ("hers", "his"):
        site.client.session(name).write_files({"a": name})
    site.client.enqueue("hers", session="hers", principal="ann")
    his = site.client.enqueue("his", session="his", principal="bob")
    api, headers = site.api("--tokens", FILE), {"Authorization": f"Bearer {secret}"}

    def refusal(method, path, body=None, status=404):
        response = api.request(method, f"/v1/sessions/{path}?path=a", json=body, headers=headers)
        assert response.status_code == status
        return response.text

    for method, route in (("GET", "files"), ("GET", "file"), ("GET", "diff"), ("POST", "fork")):
        assert refusal(method, f"his/{route}").replace("'his'", "'none'") == refusal(method, f"none/{route}")
    assert refusal("POST", "hers/fork", {"id": "his"}, 403) == refusal("POST", "hers/fork", {"id": "none"}, 403)
    unknown = "run_" + "0" * 20
    assert refusal("POST", "hers/fork", {"at": his.id}).replace(his.id, unknown) == refusal(
        "POST", "hers/fork", {"at": unknown}
    )

    fork = api.ask("POST", "/v1/sessions/hers/fork", status=201, token=secret)["id"]
    assert api.get(f"/v1/sessions/{fork}/file?path=a", headers=headers).text == "hers"
