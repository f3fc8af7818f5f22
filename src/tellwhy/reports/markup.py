"""Small pieces of HTML. A page may hold a million, which a template would take several times as long to write."""

from functools import lru_cache
from html import escape

from tellwhy.reports.cases import Case
from tellwhy.reports.wording import number


@lru_cache(4096)
def isolated(text: str) -> str:
    """A user's text, which is never read as markup, and whose direction of writing does not reach its neighbours."""
    return f"<bdi>{escape(text)}</bdi>"


def tone(amount: float) -> str:
    return "up" if amount > 0 else "down" if amount < 0 else "quiet"


def effect(case: Case, amount: float) -> str:
    return f'<span class="{tone(amount)}">{number(amount, case.effect_style)}</span>'


def meter(share: float) -> str:
    return f'<span class="meter"><span style="width: {100 * share:.0f}%"></span></span>'
