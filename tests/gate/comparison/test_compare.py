"""``agentguard compare`` on simulated reports, and on one that release 0.1.0 wrote."""

import json
import random
import re
import shutil
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from agentguard.cli.app import app
from agentguard.gate.comparison.changes import Margins, compare_results
from agentguard.gate.comparison.markdown import markdown
from agentguard.gate.comparison.reading import results_of

RELEASED = Path(__file__).parents[2] / "data/report_format_1.json"
MARKUP = (
    "a|b \\| `c` ``` <script>document.title='x'</script> <img src=x.png> ![i](x.png) [l](y) "
    "</code></details> @octocat #123 www.example.com **订单** [red]x[/red] \x1b[2J\u202e\n\n# end `"
)


def case(name="a", *, runs=20, passes=None, ms=100, tokens=100, cost=0.01, text="ok"):
    """``ms``, ``tokens`` and ``cost`` are one value, or a list with one for each run."""
    passes = runs if passes is None else passes
    columns = {"latency_ms": ms, "tokens": tokens, "cost": cost}
    samples = {k: v if isinstance(v, list) else [v] * runs for k, v in columns.items()}
    first = {
        "name": name,
        "turns": [{"message": "hi" if text == "ok" else text, "content": text}],
        "tool_calls": [{"tool_name": text, "arguments": {text: text}}],
        "failures": [] if passes else [{"message": f"wrong: {text}"}],
        "latency_ms": samples["latency_ms"][0],
        "input_tokens": samples["tokens"][0],
        "cost": samples["cost"][0],
    }
    samples["passed"] = [n < passes for n in range(runs)]
    failure = first | {"failures": [{"message": "now and then"}]} if passes < runs else None
    repeats = {"name": name, "runs": runs, "pass_rate": passes / runs, "samples": samples}
    return first, repeats | {"first_failure": failure}


def report(*cases, suite="shop", repeated=True):
    stages = [{"name": "cases", "cases": [first for first, _ in cases]}]
    stages += [{"name": "drift", "cases": [repeats for _, repeats in cases]}] * repeated
    return {"version": 1, "suite": suite, "profile": "full", "started_at": "", "stages": stages}


def compared(old, new):
    return compare_results(results_of(old, Path("old")), results_of(new, Path("new")), Margins())


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(old, new, *options):
        for name, data in (("old.json", old), ("new.json", new)):
            Path(name).write_text(data if isinstance(data, str) else json.dumps(data), "utf-8")
        arguments = ["compare", "old.json", "new.json", *options]
        done = CliRunner().invoke(app, arguments, env={"COLUMNS": "200"}, catch_exceptions=False)
        return done.exit_code, done.output

    return run


@pytest.mark.parametrize(
    ("new", "code", "says"),
    [
        ({"passes": 8}, 1, "a: pass rate 40%, was 100% (-60 points): now and then"),
        ({"passes": 18}, 0, "within noise"),
        ({"ms": 200}, 1, "latency 200 ms, was 100 ms"),
        ({"ms": 140}, 0, "no regression"),
        ({"ms": [100] * 19 + [60_000]}, 0, "within noise"),
        ({"tokens": 120}, 1, "tokens 120, was 100 (+20%)"),
        ({"tokens": 110}, 0, "no regression"),
        ({"tokens": 50}, 0, "better      a: tokens 50, was 100"),
        ({"cost": 0.02}, 1, "cost 0.0200, was 0.0100 (+100%)"),
        ({"cost": None}, 0, "Cost is unknown for 1 of 1 cases"),
        ({"cost": [0.001] * 19 + [None]}, 0, "Cost is unknown"),
        ({"cost": [0.02] * 19 + [None], "passes": 19}, 1, "cost 0.0200"),
        ({"tokens": 0}, 0, "Tokens are unknown"),
    ],
)
def test_a_difference_must_be_beyond_noise_and_its_margin(command, new, code, says):
    got, output = command(report(case()), report(case(**new)))
    assert (got, says in output) == (code, True), output


@pytest.mark.parametrize(
    ("new", "option"),
    [
        ({"passes": 8}, "--pass-rate-margin=0.6"),
        ({"ms": 200}, "--latency-margin=1.5"),
        ({"ms": 200}, "--latency-margin-ms=150"),
        ({"tokens": 120}, "--token-margin=0.3"),
        ({"cost": 0.02}, "--cost-margin=1"),
    ],
)
def test_each_margin_is_an_option(command, new, option):
    assert command(report(case()), report(case(**new)), option)[0] == 0


def test_added_and_removed_cases_are_listed_and_left_out_of_the_totals(command):
    old, new = report(case(), case("gone")), report(case(), case("fresh", passes=0), suite="b")
    code, output = command(old, new, "--html", "a/c.html", "--markdown", "c.md")
    assert code == 0
    assert re.search(r"added +fresh: 0 of 20 .*\nremoved +gone", output)
    assert "different names" in output
    assert all("gone" in Path(name).read_text("utf-8") for name in ("a/c.html", "c.md"))


def test_a_report_of_some_of_the_cases_is_pointed_out(command):
    old, new = report(case(), case("other")), report(case(), suite="shop [partial: only 1 of 2]")
    new["stages"][0]["partial"] = {"chosen": 1, "of": 2}
    output = command(old, new)[1]
    assert "The new report covers only part of its suite" in output
    assert "The old report" not in output
    assert "different names" not in output
    assert "The old report covers only part" in command(new, old)[1]


def test_mending_a_case_that_failed_early_is_no_regression(command):
    cheap = case(passes=0, ms=1, tokens=5, cost=0.0001)
    code, output = command(report(cheap, case("b")), report(case(), case("b")))
    assert (code, "better      a: pass rate 100%" in output) == (0, True)
    assert "are not judged" in output
    assert command(report(cheap, case("b")), report(case(), case("b", cost=0.02)))[0] == 1


def test_reports_with_no_repeats_say_how_little_they_show(command):
    def single(failing):
        cases = (case(str(n), runs=1, passes=int(n >= failing)) for n in range(12))
        return report(*cases, repeated=False)

    for failing in (0, 1):
        code, output = command(single(0), single(failing))
        assert (code, "inconclusive" in output, "at least 7 repeats" in output) == (0, True, True)
    assert "unconfirmed 0: pass rate 0%, was 100%" in output
    assert command(single(0), single(10))[0] == 1


def test_a_released_report_is_compared_by_what_it_has(command):
    old = RELEASED.read_text("utf-8")
    code, output = command(old, old, "--html", "c.html", "--markdown", "c.md")
    assert (code, "tokens come from one run" in output, "an earlier release" in output) == (
        0,
        True,
        True,
    )
    new = report(case("status", passes=5, ms=1, tokens=110), case("refund", ms=1, tokens=110))
    code, output = command(old, new)
    assert (code, "status: pass rate 25%, was 100%" in output) == (1, True)
    assert "refund ran 0 times, was 1" in output


ENVIRONMENT = [{"name": "environment", "failures": [{"cause": "API_KEY is not set"}]}]


@pytest.mark.parametrize(
    ("new", "options", "says"),
    [
        ("", [], "new.json is not a report (it is empty)"),
        ("<html>", [], "not valid JSON"),
        ("{}\n{}", [], "several JSON values"),
        ({"version": 2, "cases": {}}, [], "not a report (it has no stages)"),
        ({"stages": []}, [], "no version"),
        ({"version": 2, "stages": 1}, [], "later version"),
        (report(case(ms=float("nan"))), [], "not a report (latency_ms"),
        (report() | {"stages": ENVIRONMENT}, [], "environment was wrong: API_KEY is not set"),
        (report(case("b")), [], "no cases in common"),
        (report(case()), ["--html", "old.json"], "a file of its own"),
        (report(case()), ["--markdown", "."], "error: .:"),
        (report(case()), ["--cost-margin", "inf"], "finite"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(command, new, options, says):
    code, output = command(report(case()), new, *options)
    assert (code, says in output) == (2, True), output


def noisy(chance, *, drop=0.0, tokens=1.0):
    machine, cases = chance.lognormvariate(0, 0.2), []
    for rate in (0.98, 0.9, 0.8, 0.6):
        used = [round(800 * tokens * chance.lognormvariate(0, 0.4)) for _ in range(20)]
        measured = {
            "passes": sum(chance.random() < rate - drop for _ in used),
            "ms": [900 * machine * chance.lognormvariate(0, 0.3) for _ in used],
            "cost": [n / 1e6 for n in used],
        }
        cases.append(case(str(rate), tokens=used, **measured))
    return report(*cases)


@pytest.mark.heavy
def test_a_noisy_agent_seldom_fails_against_itself_and_a_worse_one_does():
    chance = random.Random(0)

    def failures(pairs, **effect):
        return sum(compared(noisy(chance), noisy(chance, **effect)).exit_code for _ in range(pairs))

    assert failures(300) <= 15
    assert failures(60, drop=0.3) >= 45
    assert failures(20, tokens=1.4) >= 18


def with_markup():
    old = report(case(MARKUP), case("订单", text="已发货"), suite=MARKUP)
    new = report(case(MARKUP, passes=0, text=MARKUP), case("订单", text="未发货"), suite=MARKUP)
    return old, new


def test_the_terminal_shows_text_as_text(command):
    _, output = command(*with_markup())
    assert "[red]x[/red] \\x1b[2J\\u202e\\n\\n# end" in output


def test_markdown_keeps_text_inside_code():
    rendered = MarkdownIt("commonmark").enable("table").render(markdown(compared(*with_markup())))
    code = re.compile(r"<code>([^<]*)</code>")
    outside = code.sub("", rendered)
    assert not re.search(r"octocat|#123|example\.com|订单|x\.png|end `", outside)
    ours = "h2 p strong b table thead tbody tr th td ul li details summary sub blockquote"
    assert set(re.findall(r"<(\w+)", outside)) <= set(ours.split())
    assert outside.count("</details>") == 2
    answer = re.search(r"<td>Answer</td>\n<td><code>ok</code></td>\n<td>(.*)</td>", rendered)[1]
    shown = unescape(code.fullmatch(answer)[1])
    assert shown.startswith("a|b \\ | `c` ``` <script>")
    assert shown.endswith("# end `")


def test_markdown_fits_a_comment_and_keeps_the_worst():
    def many(failing):
        cases = (case(f"案例{n}", passes=20 * (n < failing), text="长" * 900) for n in range(150))
        return report(*cases)

    text = markdown(compared(many(150), many(50)))
    assert 40_000 < len(text.encode()) < 65_536
    assert "<code>案例50</code>" in text
    assert "more cases do not fit" in text
    assert text.count("<details>") == text.count("</details>")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_shows_text_as_text_wide_and_narrow(command):
    from playwright.sync_api import sync_playwright

    assert command(*with_markup(), "--html", "c.html")[0] == 1
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(address := Path("c.html").absolute().as_uri())
        assert (fetched, page.locator("script, img").count()) == ([address], 0)
        assert "<script>document.title" in page.locator("#case-1 .said").last.inner_text()
        assert page.locator("#case-2 .said mark").all_inner_texts() == ["已", "未"]
        for width, is_side_by_side in ((1200, True), (360, False)):
            page.set_viewport_size({"width": width, "height": 800})
            old, new = (each.bounding_box() for each in page.locator("#case-2 .said").all())
            assert (old["y"] == new["y"]) == is_side_by_side
            assert page.evaluate("document.documentElement.scrollWidth") <= width
