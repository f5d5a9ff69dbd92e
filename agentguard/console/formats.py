"""Times, durations and amounts, as a person reads them. Times are in the server's zone."""

from datetime import datetime

Moment = float | str | datetime

_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


def local(moment: Moment) -> datetime:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    elif not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment)
    return moment.astimezone()


def zone(moment: Moment) -> str:
    """As an offset, since CST is both Chicago and Shanghai."""
    offset = f"{local(moment):%z}"
    hours, minutes = int(offset[1:3]), offset[3:5]
    if not hours and minutes == "00":
        return "UTC"
    return f"UTC{offset[0]}{hours}" + f":{minutes}" * (minutes != "00")


def day(moment: Moment) -> str:
    at = local(moment)
    return f"{at.day} {at:%b}"


def when(moment: Moment) -> str:
    return f"{day(moment)}, {local(moment):%H:%M} {zone(moment)}"


def exactly(moment: Moment) -> str:
    return f"{day(moment)} {local(moment):%Y, %H:%M:%S} {zone(moment)}"


def span(seconds: float) -> str:
    """Rounded, as in "3 hours"."""
    unit, size = next((each for each in _UNITS if seconds >= each[1]), _UNITS[-1])
    return counted(round(seconds / size), unit)


def relative(moment: Moment, now: float) -> str:
    ahead = local(moment).timestamp() - now
    if -10 < ahead < 1:
        return "just now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if 0 < seconds < 0.001:
        return "<1 ms"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{number(round(seconds, 1))} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def short(value: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{number(round(value / size, 1))}{suffix}"
    return number(value)


def money(amount: float) -> str:
    """With no sign of a currency: that is whichever the guard's prices are in."""
    return f"{amount:.4f}".rstrip("0") if 0.0001 <= amount < 0.1 else f"{amount:,.2f}"


def share(part: float, whole: float) -> str:
    value = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < value < 0.05 else f"{number(round(value, 1))}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
