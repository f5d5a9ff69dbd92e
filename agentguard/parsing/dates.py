"""Dates and times written as text, in the spellings that have exactly one reading."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from agentguard.parsing.numbers import NARROW, read_digits
from agentguard.values.patterns import LazyPattern

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
CHINESE_WEEKDAYS = dict(zip("一二三四五六日天", (0, 1, 2, 3, 4, 5, 6, 6), strict=True))
NUMERAL = "[0-9〇○零一二两三四五六七八九十]{1,4}"

_LONGEST = 80
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    form: number for number, name in enumerate(_MONTHS.split(), 1) for form in (name, name[:3])
}
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>[0-9]{4})"
_DATE_FORMS = (
    _YEAR + r"(?P<mark>[-/.])(?P<month>[0-9]{1,2})(?P=mark)(?P<day>[0-9]{1,2})",
    r"(?P<year>(?:19|20|21)[0-9]{2})(?P<month>[0-9]{2})(?P<day>[0-9]{2})",
    rf"(?P<year>{NUMERAL}) ?年 ?(?P<month>{NUMERAL}) ?月 ?(?P<day>{NUMERAL}) ?(?:[日号號]|$)",
    rf"(?:the )?{_DAY}(?: of |[ /-]|\. )?{_MONTH},?[ /-]?{_YEAR}",
    rf"{_MONTH}[ /-]{_DAY}(?:, ?|[ /-]){_YEAR}",
    rf"{_YEAR}[ /-]{_MONTH}[ /-]{_DAY}",
    r"(?P<one>[0-9]{1,2})(?P<mark>[-/.])(?P<other>[0-9]{1,2})(?P=mark)" + _YEAR,
)
_DATES = [LazyPattern(form + r"(?:(?<![0-9])|(?![0-9]))") for form in _DATE_FORMS]
_BEFORE_TIME = LazyPattern(r"^(?:t|,? ?at |, ?| )")
_WEEKDAY = LazyPattern(
    r"\(?(?:(?<![a-z])(?P<english>mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b\.?"
    r"|(?:星期|周|礼拜)(?P<chinese>[一二三四五六日天]))\)?"
)
# In 10:00-11:00 the second time ends a range. It is an offset only after seconds or UTC.
_ZONE = LazyPattern(
    r"(?: ?(?P<utc>z|utc|gmt)|(?: ?(?:utc|gmt)|(?<=:\d\d:\d\d)"
    r"|(?<=\.\d{3})|(?<=\.\d{6})| ?(?=\+)| (?=-\d{4}$))"
    r"(?P<sign>[+-])(?P<hh>[0-9]{2}|[0-9](?=:|$)):?(?P<mm>[0-9]{2})?)$"
)
_CLOCK = LazyPattern(
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})"
    r"(?:\.(?P<fraction>[0-9]{1,6})0*)?)?)?(?: ?(?P<half>[ap])\.?m\.?)?"
)
_CHINESE_CLOCK = LazyPattern(
    rf"(?P<period>凌晨|早上|早晨|上午|中午|下午|傍晚|晚上)? ?(?P<hour>{NUMERAL})(?P<mark>[点點时:])"
    rf"(?:(?P<named>半|一刻|三刻|整|钟)|(?P<minute>{NUMERAL})分?(?::?(?P<second>{NUMERAL})秒?)?)?"
)
_NAMED_MINUTES = {"半": 30, "一刻": 15, "三刻": 45}
_PERIOD_HOURS = {
    "凌晨": range(7),
    "早上": range(4, 12),
    "早晨": range(4, 12),
    "上午": range(5, 12),
    "中午": range(11, 15),
    "下午": range(12, 20),
    "傍晚": range(16, 21),
    "晚上": range(17, 24),
}


def tidy(text: str) -> str:
    """Lower case, half width and single spaces; empty if it is too long to be a date."""
    return " ".join(text.translate(NARROW).lower().split()) if len(text) <= _LONGEST else ""


def exists(iso: str, kind: str) -> bool:
    """Whether text in ISO form is a real day and time, unlike the 30th of February."""
    try:
        (time if kind == "time" else datetime).fromisoformat(iso.upper())
    except ValueError:
        return False
    return True


def read_date(text: str) -> date | None:
    """A date, or a timestamp at midnight. Any other time of day would be lost."""
    day, rest = _split(tidy(text))
    if rest and ((moment := read_time(rest)) is None or moment.replace(tzinfo=None) != time()):
        return None
    return day


def read_datetime(text: str) -> datetime | None:
    """A date with a time of day. A date alone would need its time invented."""
    day, rest = _split(tidy(text))
    moment = read_time(rest)
    return None if day is None or moment is None else datetime.combine(day, moment)


def read_time(text: str, *, spoken: bool = False) -> time | None:
    """A time of day. In ``spoken`` text, 3:30 may be in the afternoon and so has no one reading."""
    text = tidy(text)
    try:
        zone = None
        if found := _ZONE.search(text):
            text, zone = text[: found.start()], _zone(found)
        if text == "noon":
            return time(12, tzinfo=zone)
        if clock := _CLOCK.fullmatch(text):
            return _western(clock, spoken).replace(tzinfo=zone)
        if clock := _CHINESE_CLOCK.fullmatch(text):
            return _chinese(clock, spoken).replace(tzinfo=zone)
    except ValueError:
        pass
    return None


def _split(text: str) -> tuple[date | None, str]:
    """The date at the start of ``text``, and what follows it."""
    weekday = _WEEKDAY.search(text)
    if weekday:
        text = " ".join(f"{text[: weekday.start()]} {text[weekday.end() :]}".split()).strip(", ")
    for form in _DATES:
        if found := form.match(text):
            try:
                day = _date(found.groupdict())
            except ValueError:
                break
            if weekday and day.weekday() != _weekday_number(weekday):
                break
            return day, _BEFORE_TIME.sub("", text[found.end() :])
    return None, ""


def _date(parts: dict[str, str]) -> date:
    if "one" in parts:
        month, day = sorted((int(parts["one"]), int(parts["other"])))
        if month != day and day <= 12:
            raise ValueError("day and month could swap")
    else:
        name = parts["month"]
        month = _MONTH_NUMBERS.get(name, 0) if name.isascii() and name.isalpha() else _number(name)
        day = _number(parts["day"])
    if (year := _number(parts["year"])) < 1000:
        raise ValueError("the century would be invented")
    return date(year, month, day)


def _weekday_number(found: re.Match[str]) -> int:
    if found["chinese"]:
        return CHINESE_WEEKDAYS[found["chinese"]]
    return [name[:3] for name in WEEKDAYS].index(found["english"][:3])


def _zone(found: re.Match[str]) -> tzinfo:
    if found["utc"]:
        return UTC
    hours, minutes = int(found["hh"]), int(found["mm"] or 0)
    if hours > 14 or minutes > 59:
        raise ValueError("no such offset")
    offset = timedelta(hours=hours, minutes=minutes)
    return timezone(-offset if found["sign"] == "-" else offset)


def _western(clock: re.Match[str], spoken: bool) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("no such hour before or after noon")
        hour = hour % 12 + 12 * (clock["half"] == "p")
    elif clock["minute"] is None or (spoken and len(clock["hour"]) == 1):
        raise ValueError("morning or afternoon")
    microsecond = int((clock["fraction"] or "").ljust(6, "0"))
    return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), microsecond)


def _chinese(clock: re.Match[str], spoken: bool) -> time:
    hour = _number(clock["hour"])
    if period := clock["period"]:
        fitting = [each for each in (hour, hour + 12) if each in _PERIOD_HOURS[period]]
        if not fitting:
            raise ValueError("no such hour in that part of the day")
        hour = fitting[0]
    elif 1 <= hour <= 11 and (spoken or clock["mark"] != "时"):
        raise ValueError("morning or afternoon")
    minute = _number(clock["minute"]) if clock["minute"] else _NAMED_MINUTES.get(clock["named"], 0)
    return time(hour, minute, _number(clock["second"] or "0"))


def _number(text: str) -> int:
    if (number := read_digits(text)) is None:
        raise ValueError("not a numeral")
    return number
