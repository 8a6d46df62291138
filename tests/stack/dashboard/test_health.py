"""The dashboard never says that all is well when it is not."""

import re
import signal
from contextlib import closing

from playwright.sync_api import expect

from perdure import Schedule, tool
from support import eventually
from support.browser import visit
from support.cluster import Cluster
from support.dashboard import act, check_usable
from support.site import Site


def test_an_empty_tab_or_page_says_what_waits_elsewhere(site, api, page):
    runs = [site.client.enqueue("doubtful") for _ in range(11)]
    eventually(lambda: site.admin.status().uncertain == len(runs))
    visit(page, api, "attention?tab=approvals")
    expect(page.locator(".empty")).to_have_text("No call awaits approval. 11 items wait in all. See everything")
    page.get_by_role("link", name="See everything").click()
    page.get_by_role("link", name="More: uncertain").click()
    expect(page.locator(".item")).to_have_count(1)
    act(page, "Treat as failed", "Confirm")
    expect(page.locator(".empty")).to_contain_text("Nothing is left on this page. 10 items wait in all.")


def test_the_overview_has_every_kind_of_trouble(site, api, page):
    client = site.client
    visit(page, api)
    expect(page.locator(".finding strong")).to_have_text("Nothing is stuck")
    for name in ("backing_off", "backing_off", "backing_off_inside", "misspelt", "fail", "asking"):
        client.enqueue(name)
    for number in range(7):
        client.enqueue(f"depot{number}")
    client.enqueue("note", queue="unserved")
    client.enqueue("note", delay=600).pause()
    expect(page.locator(".finding strong")).to_have_text(
        [
            *(f"1 step parked: depot{number} has spent its retries" for number in range(7)),
            "1 step of misspelt waiting for a worker that can run it",
            "No worker serves queue unserved",
            "2 steps of backing_off being retried after a failure",
            "1 step of backing_off_inside being retried after a failure",
            "1 run paused",
            "1 run failed in the last 10 minutes",
            "1 question awaiting an answer",
        ]
    )
    expect(page.locator(".finding", has_text="2 steps of")).to_contain_text("the depot is away")


def test_it_says_how_much_it_did_not_look_at(site, api, page):
    site.client.submit_many("note", [{}] * 600, batch="later", delay=86400)
    eventually(lambda: site.admin.status().workers)
    visit(page, api)
    expect(page.locator(".finding")).to_contain_text("No trouble was found")
    expect(page.locator(".finding")).to_contain_text("The 100 between them were not looked at")
    site.client.enqueue("backing_off")
    expect(page.locator(".finding strong")).to_have_text("At least 1 step of backing_off being retried after a failure")
    site.client.enqueue("wide")
    expect(page.get_by_text(re.compile(r"At least \d\d+ steps of wide being retried"))).to_be_visible()


def test_a_session_that_no_worker_can_bring_back_is_trouble(site, api, page):
    site.client.submit("parrot", "hi", session="s").result(40)
    archive = {"PERDURE_ARCHIVE_URL": f"sqlite:///{site.folder}/archive.db"}
    site.cli("archive", "--idle", 0, **archive)
    run = site.client.submit("parrot", "again", session="s")
    visit(page, api)
    expect(page.locator(".finding strong")).to_have_text("1 session wanted from the archive")
    site.worker(app="studio", **archive)
    run.result(40)
    expect(page.locator(".finding strong")).to_have_text("Nothing is stuck")


def test_a_server_that_hangs_or_loses_redis_is_told_of_wherever_the_page_is_scrolled(site, open_page):
    api, page = site.api(), open_page(viewport={"width": 800, "height": 400})
    visit(page, api)
    expect(page.get_by_text("Nothing is stuck")).to_be_visible()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    alert = page.get_by_role("alert")
    api.command.signal(signal.SIGSTOP)
    try:
        expect(alert).to_contain_text("The server does not answer. What is shown may be from")
        expect(alert).to_be_in_viewport(ratio=1)
        assert page.evaluate("scrollY") > 400
        expect(page.locator(".finding strong")).to_have_text("It is not known whether anything is stuck")
        page.get_by_role("link", name="Queues", exact=True).click()
        expect(page.locator("h1")).to_have_text("Queues")
        assert alert.is_visible()
    finally:
        api.command.signal(signal.SIGCONT)
    expect(alert).to_be_hidden()

    page.may_refuse = ["503"]
    visit(page, api, "attention")
    site.server.kill()
    expect(alert).to_contain_text("Redis does not answer")
    expect(page.locator(".empty")).to_contain_text("it is not known what needs a person")
    site.server.start()
    expect(page.locator(".empty")).to_have_text("Nothing needs a person.")


def test_schedules_are_listed_and_removed(site, page):
    @tool
    def digest():
        pass

    site.serve(tasks=[digest], schedules=[Schedule("nightly", "0 3 * * *", "digest")])
    for name in ("digest/1", "..", "digest 3"):
        site.client.schedule(name, "0 8 * * *", "digest", {}, timezone="Europe/Paris", principal=name)
    visit(page, site.api(), "schedules")
    expect(page.locator(".card", has_text="In the code").locator("tbody strong")).to_have_text("nightly")
    rows = page.locator(".card", has_text="Made by clients").locator("tbody tr")
    expect(rows).to_have_count(3)
    for name in ("digest/1", ".."):
        page.get_by_label("Schedule name").fill(f" {name} ")
        page.keyboard.press("Enter")
        expect(rows).to_have_text([re.compile(rf"^{re.escape(name)}0 8 \* \* \*Europe/Paris")])
        page.may_refuse = ["404"]
        act(rows, "Remove")
        expect(rows).to_have_count(0)
    assert [each.name for each in site.client.schedules()] == ["digest 3"]


def test_a_clusters_nodes_are_shown_even_while_one_is_down(tmp_path, page):
    with Cluster(tmp_path / "cluster", replicas=0) as cluster, closing(Site(tmp_path, cluster.url, cluster)) as site:
        site.start("worker", "apps.studio:app")
        api, survey = site.api(), site.client.enqueue("survey", {"size": 10}, key="k")
        for _ in range(6):
            site.client.enqueue("backing_off")
        survey.result(40)
        visit(page, api, "search?q=k")
        expect(page.locator(".children .badge")).to_contain_text(["done", "1 failure"])
        visit(page, api)
        expect(page.get_by_text("6 steps of backing_off being retried")).to_be_visible()
        page.get_by_role("link", name="Nodes", exact=True).click()
        expect(page.locator("tbody .badge")).to_have_text(["no replica"] * 3)
        check_usable(page)
        (node := cluster.owner(0)).freeze()
        try:
            expect(page.locator("tbody tr", has_text=f":{node.port}").locator(".badge")).to_have_text("down")
            expect(page.get_by_role("alert")).to_contain_text("A node of Redis does not answer")
        finally:
            node.thaw()
        expect(page.get_by_role("alert")).to_be_hidden()
        page.may_refuse = ["net::ERR_"]  # its server stops before it is closed
