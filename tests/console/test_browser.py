"""The command, as a process of its own, in a real browser with scripts turned off."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import eventually

TOKEN = "operators-made-up-token"

pytestmark = pytest.mark.heavy


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*arguments, **variables):
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                env=os.environ | {"PYTHONUTF8": "1"} | variables,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


def address_of(console):
    return next(found[0] for line in console.stdout if (found := re.search(r"http://\S+", line)))


def ask(worker, tool="get_order", session="chat-1", question="订单到哪了？", **arguments):
    request = [session, question, tool, {"order_id": 7} | arguments]
    print(json.dumps(request), file=worker.stdin, flush=True)
    return worker.stdout.readline().strip()


def test_a_lead_runs_two_workers_on_redis_and_postgresql(
    start, browser, shared_redis, postgres_url, tmp_path
):
    from playwright.sync_api import expect

    store, refunds = shared_redis.emptied(), tmp_path / "refunds"
    script = Path(__file__).with_name("fleet_worker.py")
    workers = [start(script, store, postgres_url, refunds) for _ in range(2)]
    options = "--store", store, "--db", postgres_url, "--port", 0
    console = start("-m", "agentguard", "console", *options, AGENTGUARD_CONSOLE_TOKEN=TOKEN)
    assert [ask(worker) for worker in workers] == ["shipped", "shipped"]
    assert ask(workers[0], session="chat-2", order_id=-1) == "no answer"
    refund = {"tool": "refund", "session": "chat-3", "question": "台灯碎了，请退款", "amount": 59}
    assert ask(workers[1], **refund) == "approval.required"

    page = browser.new_page(java_script_enabled=False)
    main, notice = page.get_by_role("main"), page.get_by_role("status")
    page.goto(address_of(console))
    page.get_by_label("Your name").fill("support-lead")
    page.get_by_label("Access token").fill(TOKEN)
    page.keyboard.press("Enter")

    def go_to(name):
        page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()

    go_to("Runs")
    page.get_by_label("Outcome").select_option("Failed")
    page.get_by_role("button", name="Search").click()
    page.get_by_role("link", name="A tool failed").click()
    expect(main).to_contain_text("chat-2")
    expect(main).to_contain_text("ConnectionError: the warehouse is down")

    go_to("Approvals")
    expect(main).to_contain_text("台灯碎了，请退款")
    page.get_by_label("Reason").fill("The photo shows it")
    page.keyboard.press("Enter")  # which must decide nothing
    assert not refunds.exists()
    page.get_by_role("button", name="Approve").click()
    expect(notice).to_contain_text("You approved refund")
    eventually(refunds.exists)
    eventually(
        lambda: ask(workers[1], **refund) == "refunded"
    )  # the agent's repeat gets the result
    page.get_by_role("link", name="See its runs").click()
    eventually(
        lambda: page.reload() and page.get_by_role("link", name="A call was approved").count()
    )
    page.get_by_role("link", name="A call was approved").click()
    expect(main).to_contain_text("Approved by support-lead")

    go_to("Controls")
    page.get_by_role("button", name="Disable: get_order").click()
    page.get_by_role("dialog").get_by_role("button", name="Disable").click()
    expect(notice).to_contain_text("You disabled get_order")
    eventually(lambda: [ask(worker) for worker in workers] == ["tool.disabled"] * 2)
    eventually(lambda: page.reload() and "2 workers running, all up to date" in main.inner_text())

    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_role("dialog")).to_contain_text("This enables get_order")
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(notice).to_contain_text("Rolled back")
    eventually(lambda: [ask(worker) for worker in workers] == ["shipped"] * 2)
    expect(main).to_contain_text("support-lead rolled the policy back")
    assert refunds.read_text() == "7 59.0\n"


def test_the_demo_works_on_a_phone_and_by_keyboard_and_leaves_nothing(start, browser, tmp_path):
    console = start("-m", "agentguard", "console", "--demo", "--port", 0, TMPDIR=str(tmp_path))
    address, fetched, complaints = address_of(console), [], []
    page = browser.new_page(viewport={"width": 320, "height": 640})
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"{address}runs?outcome=degraded")
    run = page.locator("tbody a").first.get_attribute("href")
    for path in ("", "runs", run[1:], "approvals", "revisions/1?guard=support", "controls"):
        assert page.goto(address + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
        fields = "input:not([type=hidden]), select"
        assert all(page.eval_on_selector_all(fields, "all => all.map(e => e.labels.length)"))
    assert ([url for url in fetched if not url.startswith(address)], complaints) == ([], [])

    # The skip link, the first tool's button, and its dialog.
    for key in ("Tab", "Enter", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("on-call\n")
    assert "You disabled close_account" in page.get_by_role("status").inner_text()

    console.terminate()
    assert (console.wait(), list(tmp_path.iterdir())) == (0, [])
