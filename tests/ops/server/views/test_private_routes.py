"""What the dashboard's own routes give to whom. The pages are tested in tests/stack/dashboard."""

import re
from pathlib import Path

from apps.studio import PIXEL
from perdure import File
from perdure.ops.server import tokens


def test_a_confined_token_reaches_only_its_own(site):
    ann, bob = (tokens.add(Path("tokens.toml"), name, "read", name, []) for name in ("ann", "bob"))
    site.start("worker", "apps.desk:app")
    api = site.api("--tokens", "tokens.toml")
    marks = {"session": "s", "principal": "ann"}
    site.client.submit("parrot", ["Look", File(PIXEL, "image/png")], labels={"plan": "pro"}, **marks)
    (family := site.client.enqueue("family", **marks)).result(40)
    moments = api.ask("GET", "/dashboard/conversation", token=ann, session="s")["moments"]
    (spawned,) = (each for each in moments if each["type"] == "spawned")

    def get(token, path, **params):
        return api.get(f"/dashboard/{path}", params=params, headers={"Authorization": f"Bearer {token}"})

    picture = {"session": "s", "entry": moments[0]["id"], "number": 0}
    for path, params in (
        ("conversation", {"session": "s"}),
        ("attachment", picture),
        (f"runs/{family.id}/below", {}),
        (f"runs/{family.id}/parked", {}),
        (f"runs/{family.id}/children", {"operation": f"{spawned['step']},1,0,25,0"}),
    ):
        assert [get(token, path, **params).status_code for token in (ann, bob)] == [200, 404], path
    for path, params in (
        *(("search", {"q": text}) for text in ("s", "ann", "plan=pro", family.id, spawned["child"])),
        ("runs", {"session": "s"}),
        ("runs", {"parent": family.id}),
    ):
        assert ["run_" in get(token, path, **params).text for token in (ann, bob)] == [True, False], params
    assert {get(ann, path).status_code for path in ("fleet", "trouble", "nodes", "schedules")} == {403}

    assert get(ann, f"runs/{family.id}/children", operation=["1.a,60000,0,0,0"] * 2).status_code == 422

    found = get(ann, "attachment", **picture)
    assert (found.content, found.headers["content-type"]) == (PIXEL, "application/octet-stream")
    assert [get(ann, "attachment", **picture | wrong).status_code for wrong in ({"number": 1}, {"entry": "1-0"})] == [
        404
    ] * 2


def test_a_browser_keeps_the_dashboards_files_and_nothing_else(site):
    api = site.api()
    page = api.get("/")
    script = re.search(r'src="(assets/\w+/app.js)"', page.text)[1]
    assert "immutable" in api.get(script).headers["cache-control"]
    for other in (page, api.get("/dashboard/viewer"), stale := api.get("/assets/000000000000/app.js")):
        assert other.headers["cache-control"] == "no-store"
    assert stale.status_code == 404
