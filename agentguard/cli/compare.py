"""``agentguard compare``."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_line, print_table
from agentguard.errors import ConfigError
from agentguard.options import needing_extra

if TYPE_CHECKING:
    from agentguard.gate.comparison.changes import Comparison

_STYLES = {
    "worse": "red",
    "regression": "bold red",
    "unconfirmed": "yellow",
    "inconclusive": "bold yellow",
    "better": "green",
    "no regression": "green",
}
_MOST_SHOWN = 40


def compare(
    old: Annotated[Path, typer.Argument(help="The JSON report of the version to compare with.")],
    new: Annotated[Path, typer.Argument(help="The JSON report of the new version.")],
    html: Annotated[Path | None, typer.Option(help="Write an HTML page to this file.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(help="Write a pull request comment to this file.")
    ] = None,
    pass_rate_margin: Annotated[
        float, typer.Option(min=0, max=1, help="The fall in pass rate that does not matter.")
    ] = 0.02,
    token_margin: Annotated[
        float, typer.Option(min=0, help="The share by which tokens may grow.")
    ] = 0.1,
    cost_margin: Annotated[
        float, typer.Option(min=0, help="The share by which cost may grow.")
    ] = 0.1,
    latency_margin: Annotated[
        float, typer.Option(min=0, help="The share by which latency may grow.")
    ] = 0.75,
    latency_margin_ms: Annotated[
        float, typer.Option(min=0, help="Milliseconds by which latency may always grow.")
    ] = 50,
) -> None:
    """Compare two reports of check. Exits 1 on a regression beyond noise, 2 on bad input."""
    with exit_on_bad_input():
        with needing_extra("cli", "agentguard compare"):
            from agentguard.gate.comparison.changes import Margins, compare_results
            from agentguard.gate.comparison.markdown import markdown as as_markdown
            from agentguard.gate.comparison.page import html_page
            from agentguard.gate.comparison.reading import read_report
        margins = (pass_rate_margin, token_margin, cost_margin, latency_margin, latency_margin_ms)
        if not all(map(math.isfinite, margins)):
            raise ConfigError("a margin must be a finite number")
        outputs = [(p, write) for p, write in ((html, html_page), (markdown, as_markdown)) if p]
        taken = {old.resolve(), new.resolve()}
        for path, _ in outputs:
            if path.resolve() in taken:
                raise ConfigError(f"{path}: each output needs a file of its own")
            taken.add(path.resolve())
        comparison = compare_results(read_report(old), read_report(new), Margins(*margins))
        for path, write in outputs:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(write(comparison), "utf-8", "backslashreplace")
            except OSError as error:
                raise ConfigError(f"{path}: {error.strerror}") from None
    _print_summary(comparison)  # last, since a closed pipe ends the command
    raise typer.Exit(comparison.exit_code)


def _print_summary(comparison: "Comparison") -> None:
    from agentguard.gate.comparison import summary

    rows = []
    for change in comparison.totals:
        measure, sides = change.measure, (change.old, change.new)
        means = (summary.mean(measure, side) for side in sides)
        rows.append((measure, *means, summary.difference(change), summary.verdict(change)))
        if any(intervals := [summary.interval(measure, side) for side in sides]):
            rows.append(("  95%", *intervals, "", ""))
    print_table(("Mean", "Old", "New", "Change", ""), rows)
    findings = summary.findings(comparison)
    for status, case, cause in findings[:_MOST_SHOWN]:
        name = case.name if case else "all cases"
        print_line(f"{status:12}{name}: {cause}", style=_STYLES.get(status, ""))
    if len(findings) > _MOST_SHOWN:
        print_line(f"and {len(findings) - _MOST_SHOWN} more, which --html shows")
    for note in comparison.notes:
        print_line(f"note: {note}", style="yellow")
    counts = ", ".join(f"{n} {status}" for status, n in summary.tally(comparison).items())
    verdict = f"{comparison.verdict}: {summary.headline(comparison)} Cases: {counts}."
    print_line(verdict, style=_STYLES[comparison.verdict])
