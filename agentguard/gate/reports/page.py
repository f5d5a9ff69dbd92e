"""One HTML page that needs no other file, and runs no script."""

import json
import math
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from agentguard.gate.costs import money
from agentguard.gate.results import Report
from agentguard.text import printable

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 240, 60, 50, 12, 42


def html_page(report: Report) -> str:
    pages = Environment(
        loader=PackageLoader("agentguard.gate.reports", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"json": _as_json, "text": _as_text, "percent": "{:.1%}".format}
    pages.filters["money"] = lambda cost: "cost unknown" if cost is None else money(cost)
    return pages.get_template("page.html").render(report=report.as_data(), chart=_chart)


def _as_json(value: Any) -> str:
    return "" if value is None else _as_text(json.dumps(value, ensure_ascii=False))


def _as_text(text: str) -> str:
    """Control and direction characters are shown, where a browser would hide or obey them."""
    return "\n".join(map(printable, text.split("\n")))


def _chart(labels: Sequence[Any], series: dict[str, Sequence[float]]) -> dict[str, Any]:
    """The coordinates of a line chart."""
    highest = max((value for values in series.values() for value in values), default=0) or 1
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 4 >= highest)
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(index: int) -> float:
        share = index / (len(labels) - 1) if len(labels) > 1 else 0.5
        return round(_LEFT + share * (right - _LEFT), 1)

    def y(value: float) -> float:
        return round(bottom - value / float(step * 4) * (bottom - _TOP), 1)

    every = math.ceil(len(labels) / 10) or 1
    return {
        "size": (_WIDTH, _HEIGHT),
        "box": (_LEFT, right, bottom),
        "rows": [(y(step * n), f"{step * n:,g}") for n in range(5)],
        "columns": [(x(i), label) for i, label in enumerate(labels) if (i + 1) % every == 0],
        "lines": {name: [(x(i), y(v), v) for i, v in enumerate(vs)] for name, vs in series.items()},
    }
