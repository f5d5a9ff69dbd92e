import asyncio
import base64
import json

import pytest
from helpers import misuse

from agentguard.console.access import SESSION_SECONDS, Access
from agentguard.console.sources import Sources

TOKEN, READ_TOKEN = "operators-made-up-token", "readers-made-up-token"
PAGES = ["/", "/runs", "/runs/abcdef", "/runs/abcdef/case", "/steps/1", "/approvals"]
PAGES += ["/approvals/1", "/controls", "/revisions/1"]
ACTIONS = ["/approve", "/deny", "/resolve", "/false-alarm", "/disable", "/enable", "/roll-back"]
ACTIONS += ["/reset-breaker", "/reset-budget"]


@pytest.fixture
def locked(console, shop, clock):
    shop.wants_refund()
    options = {"host": "0.0.0.0", "token": TOKEN, "read_token": READ_TOKEN, "clock": clock}
    return console(shop.store, shop.db, "support", allowed_hosts=["ops.example"], **options)


def sign_in(person, token, **typed):
    return person.press("/approvals", "/sign-in", token=token, **typed)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": ""}, "needs a token"),
        ({"allowed_hosts": ["ops.example"]}, "needs a token"),
        ({"token": "short"}, "at least 16"),
        ({"read_token": ""}, "at least 16"),
        ({"token": TOKEN, "read_token": TOKEN}, "must differ"),
        ({"token": TOKEN, "allowed_hosts": ["https://ops.example/"]}, "takes a name"),
    ],
)
def test_an_unsafe_set_up_is_refused(options, says):
    assert says in misuse(Access, **options)


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example", "a@localhost", ""])
def test_a_name_that_is_not_its_own_gets_nothing(lead, shop, host):
    shop.wants_refund()
    page = lead.open("/approvals", headers={"host": host})
    assert (page.status, "refund" in page.text, page.forms) == (421, False, [])


@pytest.mark.parametrize("host", ["localhost:9000", "[::1]:8421", "LOCALHOST"])
def test_it_answers_to_the_names_of_loopback(lead, host):
    assert lead.open("/", headers={"host": host}).status == 200


def test_with_no_token_it_answers_no_other_machine_and_no_proxy(lead):
    assert lead.colleague("far", address="192.0.2.1").open("/").status == 403
    assert lead.open("/", headers={"x-forwarded-for": "127.0.0.1"}).status == 403


@pytest.mark.parametrize(
    ("headers", "typed"),
    [
        ({"origin": "https://other.example"}, {}),
        ({"origin": "http://127.0.0.1:3000"}, {}),
        ({"origin": "null"}, {}),
        ({"sec-fetch-site": "cross-site"}, {}),
        ({"sec-fetch-site": "same-site"}, {}),
        ({}, {"form_token": ""}),
        ({"sec-fetch-site": "same-origin"}, {"form_token": "令牌"}),
    ],
)
def test_a_form_from_elsewhere_changes_nothing(lead, shop, headers, typed):
    shop.wants_refund()
    form = lead.open("/approvals").form("/approve")
    assert lead.send("/approve", form, headers, **typed).status == 403
    assert len(shop.guard.pending_approvals()) == 1


def test_no_action_is_taken_by_a_get(lead):
    assert {lead.open(action).status for action in ACTIONS} == {405}


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/console.css"])
def test_every_answer_forbids_scripts_frames_and_caches(lead, path):
    headers = lead.open(path).response.headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")


@pytest.mark.parametrize(
    "back", ["//other.example", "https://other.example", "/\\other.example", "/\t/other.example"]
)
def test_no_one_is_sent_on_to_another_site(locked, back):
    signed_in = sign_in(locked, TOKEN, back=back)
    acted = locked.press("/approvals", "/deny", back=back)
    again = locked.open("/sign-in", params={"back": back})
    for page in (signed_in, acted, again):
        assert page.response.history[0].headers["location"] == "/"


def test_a_body_that_is_too_large_or_broken_is_refused(lead):
    assert lead.send("/deny", {"reason": "x" * 40_000}).status == 413
    assert lead.client.post("/deny", content=b"\xff").status_code == 400


def test_nothing_is_shown_or_done_before_signing_in(locked):
    assert {locked.open(path).response.url.path for path in PAGES} == {"/sign-in"}
    assert {locked.send(action, {}).status for action in ACTIONS} == {401}


def test_signing_in_leads_to_the_page_and_names_who_acts(locked, shop):
    page = sign_in(locked, TOKEN, by="值班主管")
    cookie = page.response.history[0].headers["set-cookie"]
    assert (page.response.url.path, "HttpOnly" in cookie) == ("/approvals", True)
    assert TOKEN not in cookie + page.response.text
    locked.press("/approvals", "/approve", by="someone else")
    assert shop.events() == [("approved", "值班主管", None)]
    assert locked.press("/", "/sign-out").response.url.path == "/sign-in"


@pytest.mark.parametrize(("token", "name"), [(TOKEN[:-1], "lead"), ("令牌", "lead"), (TOKEN, " ")])
def test_a_wrong_token_or_no_name_signs_no_one_in(locked, token, name):
    page = sign_in(locked, token, by=name)
    assert (page.status, token in page.response.text, [*locked.client.cookies]) == (401, False, [])


def test_a_read_only_token_sees_everything_and_can_do_nothing(locked, shop):
    page = sign_in(locked, READ_TOKEN)
    assert "order_id 7" in page.text
    assert page.actions | locked.open("/controls").actions == {"/sign-out"}
    (request,) = shop.guard.pending_approvals()
    form = page.form("/sign-out") | {"id": request.id, "tool": "refund", "guard": "support"}
    for action in ACTIONS:
        refused = locked.send(action, form, expect="0")
        assert (refused.status, "read-only" in refused.text) == (403, True)
    assert (shop.guard.pending_approvals(), shop.events()) == ([request], [])


def test_a_session_ends_when_it_is_old_or_altered_or_its_token_changes(locked, console, clock):
    sign_in(locked, TOKEN)
    cookie = locked.client.cookies["ag_session"]

    def is_let_in(person, cookie):
        page = person.colleague("other").open("/", headers={"cookie": f"ag_session={cookie}"})
        return page.response.history == []

    longer = base64.urlsafe_b64encode(json.dumps({"name": "x", "until": 1e12}).encode()).decode()
    assert is_let_in(console(token=TOKEN, clock=clock), cookie)
    assert not is_let_in(console(token=TOKEN + "2", clock=clock), cookie)
    assert not is_let_in(locked, f"{longer.rstrip('=')}.{cookie.partition('.')[2]}")
    clock.advance(SESSION_SECONDS + 1)
    assert not is_let_in(locked, cookie)


def test_one_sessions_form_is_no_good_in_another(locked):
    form = sign_in(locked, TOKEN).form("/approve")
    sign_in(other := locked.colleague("other"), TOKEN)
    assert other.send("/approve", form).status == 403


def test_behind_a_proxy_with_tls_the_cookie_is_secure(locked):
    assert locked.open("/", headers={"host": "ops.example"}).status == 200
    page = locked.send("/sign-in", {"token": TOKEN}, {"origin": "https://ops.example"})
    assert "Secure" in page.response.history[0].headers["set-cookie"]


def test_a_notice_is_shown_once_and_only_if_the_console_wrote_it(lead, shop):
    shop.wants_refund()
    assert "You denied" in lead.press("/approvals", "/deny").text
    assert "You denied" not in lead.open("/approvals").text
    made_up = base64.urlsafe_b64encode(b'["good", "Call this number"]').decode().rstrip("=")
    assert "Call this" not in lead.open("/", headers={"cookie": f"ag_notice={made_up}.0"}).text


def test_the_store_is_never_used_on_the_event_loop(lead, shop, monkeypatch):
    shop.wants_refund()
    loops, controls = [], Sources.controls.fget

    def noting(sources):
        loops.append(asyncio._get_running_loop())
        return controls(sources)

    monkeypatch.setattr(Sources, "controls", property(noting))
    lead.press("/approvals", "/approve")
    assert loops == [None] * 3


def test_a_crash_shows_no_details(lead, monkeypatch):
    monkeypatch.setattr(Sources, "from_log", lambda *_: {}["a secret"])
    lead._asgi.raise_app_exceptions = False
    page = lead.open("/runs")
    assert (page.status, "a secret" in page.text) == (500, False)
    assert "content-security-policy" in page.response.headers
