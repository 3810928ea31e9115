"""The Jinja environment that every page shares. Its autoescape is what keeps outside text from being markup."""

import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from rackcheck.model import hosts
from rackcheck.model.wording import counted
from rackcheck.report import cards

_SIGNS = {
    "good": ("✓", "pass accepted signed"),
    "part": ("✓", "passed"),
    "note": ("!", "warn waived accepted-with-waivers"),
    "bad": ("✕", "fail rejected"),
    "open": ("?", "error invalid incomplete"),
}
_TONES = {word: (tone, sign) for tone, (sign, words) in _SIGNS.items() for word in words.split()}


def tone(word: str) -> str:
    return _TONES.get(word, ("none",))[0]


def sign(word: str) -> str:
    return _TONES.get(word, ("", "○"))[1]


@cache
def badge(word: str) -> Markup:
    """A status, verdict or stage as a sign and a word, so that it survives a grey printer."""
    return Markup('<b class="s {}">{} {}</b>').format(tone(word), sign(word), word.replace("-with-", " with "))


def number(value: float | None) -> str:
    if value is None:
        return "—"
    if value and abs(value) < 0.01:
        return f"{value:.3g}"
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%d %H:%M} UTC"


def href(path: str) -> str:
    """A link that is always relative: with its colon quoted and no leading slash, it can name no scheme or host."""
    return quote(path.lstrip("/"), safe="/+", errors="replace")


def runbook(text: str) -> Markup:
    """A runbook as HTML. Its headings go below the page's own, and its links are left as text."""
    parser = MarkdownIt("js-default").disable("image")
    tokens = parser.parse(text)
    for token in tokens:
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        if token.children:
            token.children = [child for child in token.children if not child.type.startswith("link_")]
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _css_text(text: str) -> Markup:
    """Text escaped for the inside of a CSS string, where HTML's escapes mean nothing."""
    return Markup(re.sub(r"[^A-Za-z0-9 -]", lambda match: f"\\{ord(match[0]):x} ", text))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("rackcheck.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A command fills each template once or twice, so compiling is most of its cost.
        optimized=False,
    )
    environment.filters.update({each.__name__: each for each in (tone, sign, badge, number, when, href, runbook)})
    environment.filters.update(counted=counted, fold=hosts.fold, css_text=_css_text)
    of_cards = (
        cards.retest_command,
        cards.cost_in_words,
        cards.duration,
        cards.evidence_label,
        cards.folder_of,
    )
    environment.filters.update({each.__name__: each for each in of_cards})
    return environment


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
