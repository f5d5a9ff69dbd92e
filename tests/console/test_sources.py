import os

import pytest
from postgres import PASSWORD

PAGES = ["/", "/runs", "/runs/abcdef", "/runs/abcdef/case", "/steps/1", "/approvals", "/controls"]


def test_with_no_store_the_runs_are_there(shop, console):
    shop.wants_refund()
    lead = console(db=shop.db)
    assert len(lead.open("/runs").links_to("/runs/")) == 1
    for address in ("/", "/approvals", "/approvals/1", "/controls", "/revisions/1?guard=support"):
        page = lead.open(address)
        assert (page.status, "No store is connected" in page.text) == (200, True)
    form = lead.open(f"/runs/{shop.last.trace_id}").form("/false-alarm")
    assert "That did not work. No store" in lead.send("/approve", form).text


@pytest.mark.parametrize("is_named", [False, True])
def test_with_no_log_a_call_can_be_approved_and_no_log_is_made(shop, console, tmp_path, is_named):
    shop.wants_refund()
    lead = console(shop.store, str(tmp_path / "mistyped.db") if is_named else None)
    for address in PAGES:
        says = "The audit log cannot be read" if is_named else "No audit log is connected"
        assert says in lead.open(address).text
    assert "You approved" in lead.press("/approvals", "/approve").text
    assert (len(shop.tools.run_approved()), os.path.exists(tmp_path / "mistyped.db")) == (1, False)


def test_a_mistyped_store_is_not_taken_for_an_empty_one(console, tmp_path):
    page = console(f"sqlite:///{tmp_path}/mistyped.db").open("/approvals")
    assert (page.status, "There is no store at" in page.text) == (503, True)
    assert os.listdir(tmp_path) == []


def test_while_the_store_is_down_the_pages_say_so_and_then_recover(make_shop, console, own_redis):
    (shop := make_shop(store=own_redis.url)).wants_refund()
    lead = console(shop.store, shop.db)
    form = lead.open("/approvals").form("/approve")
    own_redis.kill()
    text = lead.open("/").text
    assert ("store cannot be reached" in text, "Runs 1" in text) == (True, True)
    assert "Nothing needs attention" not in text
    assert "may or may not have been done" in lead.send("/approve", form).text
    own_redis.start()
    assert "You approved" in lead.send("/approve", form).text


def test_a_log_that_is_down_does_not_show_its_password(console, shared_postgres):
    lead = console(db=shared_postgres.url("no_such_database"))
    for address in PAGES:
        page = lead.open(address)
        assert ("cannot be read" in page.text, PASSWORD in page.response.text) == (True, False)
