import time

from ruamel.yaml import YAML

import agentguard as ag
from agentguard.console.words import rule_in_words
from agentguard.gate.loading import load_suite
from agentguard.layers.rule_ids import known_rules

FINE, BROKEN = ("get_order", {"order_id": 7}), ("get_order", {"order_id": -1})
MARKUP = '"><script>alert(1)</script><img src=x>'


def test_runs_are_found_by_each_filter(make_shop, console, audit_location):
    shop = make_shop(db=audit_location)
    shop.ask(FINE, session="fine", tenant="华东")
    trace = shop.last.trace_id
    shop.ask(("send_coupon", {"order_id": 1}), session="crashed", then=KeyError())
    shop.ask(BROKEN, session="limped")
    lead, everything = console(db=audit_location), ["fine", "crashed", "limped"]
    for query, expected in [
        ({}, everything),
        ({"outcome": "failed"}, ["crashed"]),
        ({"outcome": "degraded", "range": "1h"}, ["limped"]),
        ({"tenant": "华东"}, ["fine"]),
        ({"q": trace[:8]}, ["fine"]),
        ({"q": " limped "}, ["limped"]),
        ({"tool": "send_*"}, ["crashed"]),
        ({"rule": "tool.error", "principal": "user-1", "guard": "support"}, ["limped"]),
        ({"session": "fine"}, ["fine"]),
        ({"guard": "sales"}, []),
        ({"until": int(time.time()) - 3600}, []),
        ({"outcome": "?", "range": "?", "since": "9" * 99, "q": "\0"}, everything),
        ({"q": "'; --", "rule": "[", "tool": "\\", "before": "%"}, []),
    ]:
        page = lead.open("/runs", params=query)
        found = [name for name in everything if f"· {name}" in page.text]
        assert (page.status, found) == (200, expected), query
        assert ("No run matches" in page.text) == (not expected)
    for address in ("/runs/%00", "/runs/%ff/case", "/steps/x", f"/steps/{trace}"):
        assert lead.open(address).status == 404


def test_older_runs_follow_with_none_missed(lead, shop):
    assert "No runs yet" in lead.open("/runs").text
    for number in range(30):
        with shop.guard.run(f"s{number}"):
            shop.tools.dispatch(*FINE)
    shop.guard.flush()
    first = lead.open("/runs?outcome=ok")
    second = lead.open(first.links_to("/runs?outcome=ok&before=")[0])
    assert len({*first.links_to("/runs/"), *second.links_to("/runs/")}) == 30
    assert "Older runs" not in second.text


def test_a_run_reads_in_order_with_its_attempts_and_violations(lead, shop):
    think = shop.guard.decision(lambda prompt: "I will look.")

    @shop.guard.output
    @shop.guard.input
    def answer(question: str) -> str:
        think(question)
        shop.tools.dispatch(*BROKEN)
        return "请稍后再试"

    answer("订单到哪了？")
    shop.guard.flush()
    page = lead.open(lead.open("/runs").links_to("/runs/")[0])
    story = ["Degraded", "订单到哪了？", "I will look.", "Tool get_order Failed"]
    story += ["Attempt 2: ConnectionError: the warehouse is down", "A tool failed · Tried again"]
    story += ["Not recovered", "请稍后再试"]
    places = [page.text.index(part) for part in story]
    assert places == sorted(places)
    step = lead.open(page.links_to("/steps/")[2]).text
    assert '"order_id": -1' in step
    assert "Attempt 2 ConnectionError" in step


def test_a_false_alarm_is_marked_once_and_can_be_taken_back(make_shop, console, audit_location):
    (shop := make_shop(db=audit_location)).ask(("get_order", {"order_id": "7"}))
    lead, address = console(db=audit_location), f"/runs/{shop.last.trace_id}"
    form = lead.open(address).form("/false-alarm")
    assert "Repaired False alarm" in lead.send("/false-alarm", form).text
    assert "lead already marked it" in lead.colleague("late").send("/false-alarm", form).text
    assert "lead took back a false alarm" in lead.press(address, "/false-alarm").text
    for typed in ({"id": shop.last.trace_id}, {"id": "%00"}, {"false_alarm": "yes"}):
        assert "That did not work" in lead.send("/false-alarm", form, **typed).text
    assert shop.events() == [("false_alarm", "lead", None)] * 2


def test_the_downloaded_case_is_one_that_a_suite_loads(lead, shop, tmp_path):
    with shop.guard.run(principal=ag.Principal("user\n- name: added")) as run:
        shop.guard.input(lambda question: shop.tools.dispatch(*BROKEN))("订单到哪了？")
    shop.guard.flush()
    link = next(each for each in lead.open(f"/runs/{run.trace_id}").links if each.endswith("/case"))
    download = lead.client.get(link)
    name = f"incident-{run.trace_id[:8]}.yaml"
    assert download.headers["content-disposition"] == f'attachment; filename="{name}"'
    assert [case["input"] for case in YAML().load(download.text)] == ["订单到哪了？"]
    (tmp_path / name).write_bytes(download.content)
    (tmp_path / "suite.yaml").write_text(f"target: agent:answer\ncases: {name}")
    assert len(load_suite(tmp_path / "suite.yaml").cases) == 1


def test_a_run_without_content_says_why_it_makes_no_case(make_shop, console):
    (shop := make_shop(capture_content=False)).wants_refund()
    lead, address = console(shop.store, shop.db), f"/runs/{shop.last.trace_id}"
    page = lead.open(address)
    assert ("capture_content is off" in page.text, f"{address}/case" in page.links) == (True, False)
    assert lead.open(f"{address}/case").status == 409
    assert "not recorded" in lead.open(page.links_to("/steps/")[0]).text
    assert "words were not recorded" in lead.open("/approvals").text


def test_a_run_outside_the_sample_says_so(make_shop, console, tmp_path):
    (shop := make_shop(db=ag.Audit(tmp_path / "some.db", sample=0))).ask(FINE)
    page = console(db=str(tmp_path / "some.db")).open(f"/runs/{shop.last.trace_id}")
    assert "not in the log's sample" in page.text


def test_what_users_and_models_wrote_stays_text_on_every_page(make_shop, console):
    written = MARKUP + "\u202e"
    shop = make_shop(name=written)
    calls = [(written, {written: written}), ("refund", {"order_id": 7, "note": {written: written}})]
    calls += [("send_coupon", {"order_id": -1}), ("refund", {"order_id": 8, "note": written})]
    shop.ask(*calls, question=written, session=MARKUP, tenant=written)
    lead = console(shop.store, shop.db, written)
    lead.press("/approvals", "/approve", by=MARKUP, reason=written)
    form = lead.open("/approvals").form("/approve") | {"guard": written, "expect": "0"}
    assert "You disabled" in lead.send("/disable", form, tool=written, reason=written).text
    run = f"/runs/{shop.last.trace_id}"
    addresses = ["/", "/runs", f"/runs?q={MARKUP}", "/approvals", "/controls", "/revisions/1", run]
    for address in (*addresses, *lead.open(run).links_to("/steps/")):
        page = lead.open(address)
        assert (page.status, MARKUP in page.text) == (200, True)
        assert "\u202e" not in page.response.text
        assert [a["src"] for tag, a in page.tags if tag in ("script", "img")] == [
            "/static/icon.svg"
        ]
    assert "You enabled" in lead.press("/controls", "/enable").text


def test_a_huge_run_makes_bounded_pages(make_shop, console):
    shop = make_shop(loops=False)
    shop.ask(*[FINE] * 60, ("refund", {"order_id": 1, "note": "x" * 10**5}), question="长" * 10**5)
    lead, address = console(db=shop.db), f"/runs/{shop.last.trace_id}"
    first, second = lead.open(address), lead.open(f"{address}?page=2")
    assert [len(page.links_to("/steps/")) for page in (first, second)] == [50, 12]
    for page in (first, second, lead.open(first.links_to("/steps/")[0])):
        assert len(page.response.text) < 100_000
        assert "more characters" in page.text


def test_every_rule_has_plain_words():
    rules = [*known_rules(), "check.same_tenant", "policy.refused"]
    assert [rule for rule in rules if rule in rule_in_words(rule)] == []
