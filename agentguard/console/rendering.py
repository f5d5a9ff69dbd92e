"""The templates, and what they may call."""

from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from agentguard.console import formats, words
from agentguard.console.untrusted import as_label, compact, shown
from agentguard.text import clip

LONGEST_NAME, LONGEST_REASON = 60, 500


def render(template: str, status: int = 200, /, **facts: Any) -> HTMLResponse:
    html = _templates().get_template(template).render(facts)
    return HTMLResponse(html.encode("utf-8", "replace"), status)


def link(path: str, /, **query: object) -> str:
    """Leaves out what is blank."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def quoted(value: object) -> Markup:
    """Nothing in it needs escaping, and it must not be shortened as a label is."""
    return Markup(quote(str(value), safe="", errors="surrogatepass"))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agentguard.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=as_label,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "clip": clip,
        "compact": compact,
        "counted": formats.counted,
        "duration": formats.duration,
        "exactly": formats.exactly,
        "in_words": words.rule_in_words,
        "local": formats.local,
        "money": formats.money,
        "number": formats.number,
        "percent": "{:.2f}%".format,
        "quoted": quoted,
        "relative": formats.relative,
        "share": formats.share,
        "short": formats.short,
        "shown": shown,
        "when": formats.when,
        "zone": formats.zone,
    }
    templates.globals |= {
        "link": link,
        "words": words,
        "LONGEST_NAME": LONGEST_NAME,
        "LONGEST_REASON": LONGEST_REASON,
    }
    return templates
