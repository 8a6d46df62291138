"""The example's page in a browser, with its web server and real workers."""

import os
import socket
import sys
from pathlib import Path

from playwright.sync_api import expect

from support import eventually, programs
from support.browser import browser_page

APP = "examples.support_desk.agents:app"
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_customer_gets_a_refund_across_a_workers_death_and_is_told_of_errors(site):
    os.environ.update(PYTHONPATH=str(programs.ROOT), PERDURE_URL=site.url)
    listener = site.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    command = [sys.executable, "-m", "uvicorn", "examples.support_desk.web:web", "--fd", str(listener.fileno())]
    server = programs.start(site.stack, command, "web.log", pass_fds=[listener.fileno()])
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    with browser_page() as page:
        said, problem = page.locator(".said"), page.get_by_role("alert")

        def say(text):
            page.get_by_label("Message").fill(text)
            page.get_by_label("Message").press("Enter")

        def click(name):
            page.get_by_role("button", name=name).click()

        # Two messages in a row get one answer, which outlives its worker and a reload.
        page.goto(url)
        for count, text in enumerate([MARKUP, "anyone there?"], 1):
            say(text)
            eventually(lambda count=count: len(site.client.runs(labels={"channel": "web"}).runs) == count)
        doomed = site.start("worker", APP, "--lease", 1, PAUSE="600")
        greeted = [MARKUP, "anyone there?", "Hello! I can help with a refund."]
        expect(said).to_have_text(greeted)
        doomed.kill()
        page.reload()
        site.start("worker", APP, PAUSE="0")
        eventually(lambda: not site.client.pending())
        expect(said).to_have_text(greeted)

        say("A refund, please")
        expect(said.last).to_have_text("Which order is it about?")
        say("the kettle")
        expect(problem).to_contain_text("Give one of: 'teapot', 'sofa', 'lamp'")
        say("Teapot")
        expect(page.locator("progress")).to_have_attribute("value", "3")
        expect(page.get_by_text("You are now with billing.")).to_be_visible()
        click("Confirm")
        expect(said.last).to_have_text("I have refunded 24.00 for the teapot.")
        assert said.all_inner_texts()[3:-1] == [
            "A refund, please", "Which order is it about?", "the kettle", "Teapot", "Billing will take it from here."
        ]  # fmt: skip

        say("Another refund")
        click("sofa")
        expect(page.get_by_text("A member of staff has to approve this.")).to_be_visible()
        site.client.approve(site.client.approvals()[0].id)
        expect(said.last).to_have_text("I have refunded 890.00 for the sofa.")

        say("A third refund")
        click("lamp")
        click("Decline")
        expect(said.last).to_have_text("The lamp has not been refunded.")

        say("Refund it after all")
        click("lamp")
        click("Confirm")
        expect(problem).to_contain_text("An action was interrupted.")
        assert "bank.internal" not in page.content()
        site.admin.resolve(site.admin.uncertain()[0].id, "done", "The lamp is refunded.")
        click("Try again")
        expect(said.last).to_have_text("The lamp is refunded.")

        server.kill()
        server.wait()
        listener.close()
        say("Thanks")
        expect(problem).to_contain_text("The connection was lost.")
        assert (page.faults, page.locator("img").count()) == ([], 0)
        assert all(address.startswith(url) for address in page.requested)
    assert Path("example-data/payments.txt").read_text() == "ann teapot 2400\nann sofa 89000\n"
