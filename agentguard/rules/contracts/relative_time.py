"""Times such as "tomorrow 3pm" and "后天上午十点", for the fields that opt in."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from pydantic_core import core_schema

from agentguard.engine.executor import EXECUTOR
from agentguard.engine.run import RUN
from agentguard.errors import ConfigError
from agentguard.parsing.dates import CHINESE_WEEKDAYS, NUMERAL, read_time, tidy
from agentguard.parsing.numbers import read_digits
from agentguard.parsing.shape import RELATIVE_TIME

_DAYS = {"大前天": -3, "前天": -2, "昨天": -1, "今天": 0, "明天": 1, "后天": 2, "大后天": 3}
_DAYS |= {"昨日": -1, "今日": 0, "明日": 1, "後天": 2, "yesterday": -1, "today": 0, "tomorrow": 1}
_DAYS |= {"day before yesterday": -2, "day after tomorrow": 2}
_SHORT_FORMS = {"今晚": "今天晚上", "明晚": "明天晚上", "昨晚": "昨天晚上", "明早": "明天早上"}
_SHORT_FORMS |= {"tonight": "today evening", "half an hour": "30 minutes", "半小时": "30分钟"}
_PERIODS = {"morning": "上午", "afternoon": "下午", "evening": "晚上"}
_WEEKS = {"上": -1, "本": 0, "这": 0, "下": 1}
_UNITS = {"minute": "minutes", "hour": "hours", "day": "days", "week": "weeks"}
_UNITS |= {"分钟": "minutes", "小时": "hours", "天": "days", "周": "weeks", "星期": "weeks"}

_ENGLISH_SPAN = r"(?P<count>[0-9]{1,4}|an?) (?P<unit>minute|hour|day|week)s?"
_OFFSETS = (
    rf"\bin {_ENGLISH_SPAN}\b",
    rf"\b{_ENGLISH_SPAN} (?:from now|(?P<back>ago))\b",
    rf"^(?P<count>{NUMERAL})个?(?P<unit>分钟|小时|天|周|星期)[以之]?(?:后|(?P<back>前))的?",
)
_NAMED_DAY = rf"(?:the )?(?P<name>{'|'.join(sorted(_DAYS, key=len, reverse=True))})"
# A Chinese week starts on Monday. In English, people disagree on which day "next Friday" is.
_WEEKDAY = r"^(?P<week>[上本这下])个?(?:周|星期|礼拜)(?P<day>[一二三四五六日天])"


@dataclass(frozen=True)
class RelativeTime:
    """Lets a ``datetime`` or ``date`` field take a relative time, such as "tomorrow at 9am".

    Write ``Annotated[datetime, RelativeTime("Asia/Shanghai")]``. Resolving one is recorded as a
    repair.

    Args:
        zone: The time zone in which the words, and a ``datetime`` without a zone, are read.
        now: Replaces the clock.
    """

    zone: str | tzinfo
    _: KW_ONLY
    now: Callable[[], datetime] | None = None

    def __post_init__(self) -> None:
        self._zone()

    def resolve(self, text: str, kind: str) -> date | None:
        """What ``text`` means as a ``"date"`` or a ``"datetime"``, if it has one meaning."""
        text, now = tidy(text), self._now()
        for short, full in _SHORT_FORMS.items():
            text = text.replace(short, full)
        offset, rest = (timedelta(), None) if text in ("now", "现在") else _split(text, now)
        if offset is None:
            return None
        if rest is None:  # elapsed time, which a change of the clocks does not stretch
            return (
                (now.astimezone(UTC) + offset).astimezone(now.tzinfo)
                if kind == "datetime"
                else None
            )
        day = now.date() + offset
        if kind == "date":
            return None if rest else day
        clock = read_time(rest, spoken=True)
        return None if clock is None else self._placed(datetime.combine(day, clock))

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        schema = handler(source)
        kind = (schema["schema"] if schema["type"] == "nullable" else schema)["type"]
        if kind not in ("date", "datetime"):
            raise ConfigError(f"RelativeTime goes on a datetime or a date, not on {source!r}")

        def validate(value: Any, inner: Callable[[Any], Any]) -> Any:
            value = inner(self.resolve(value, kind) or value if isinstance(value, str) else value)
            if isinstance(value, datetime) and (value := self._placed(value)) is None:
                raise ValueError("the clocks change then, so give the offset from UTC")
            return value

        return core_schema.no_info_wrap_validator_function(
            validate, schema, metadata={RELATIVE_TIME: self}
        )

    def _zone(self) -> tzinfo:
        from zoneinfo import ZoneInfo

        try:
            return self.zone if isinstance(self.zone, tzinfo) else ZoneInfo(self.zone)
        except (LookupError, OSError, TypeError, ValueError):
            raise ConfigError(
                f"RelativeTime: there is no time zone {self.zone!r}. Name one as in "
                "'Asia/Shanghai'. On Windows, the names come with the tzdata package."
            ) from None

    def _now(self) -> datetime:
        run = RUN.get()
        executor = EXECUTOR.get() if run is None else run.executor
        if executor is not None and executor.now is not None:
            now = executor.now
        elif self.now is not None:
            now = self.now()
        elif run is not None:
            now = datetime.fromtimestamp(run.config.clock.time(), UTC)
        else:
            now = datetime.now(UTC)
        now = now.astimezone(self._zone()) if now.tzinfo else now.replace(tzinfo=self._zone())
        return now.replace(microsecond=0)

    def _placed(self, moment: datetime) -> datetime | None:
        """In the zone, unless the clocks skip that time or pass it twice."""
        if moment.tzinfo is not None:
            return moment
        moment = moment.replace(tzinfo=self._zone())
        return moment if moment.utcoffset() == moment.replace(fold=1).utcoffset() else None


def _split(text: str, now: datetime) -> tuple[timedelta | None, str | None]:
    """How far away, and the time of day that is left over; ``None`` for hours and minutes."""
    if found := re.search(_NAMED_DAY, text):
        offset = timedelta(_DAYS[found["name"]])
    elif found := re.search(_WEEKDAY, text):
        offset = timedelta(
            7 * _WEEKS[found["week"]] + CHINESE_WEEKDAYS[found["day"]] - now.weekday()
        )
    elif found := next(filter(None, (re.search(form, text) for form in _OFFSETS)), None):
        count = 1 if found["count"] in ("a", "an") else read_digits(found["count"])
        if count is None:
            return None, None
        unit = _UNITS[found["unit"]]
        offset = timedelta(**{unit: -count if found.groupdict().get("back") else count})
        if unit in ("minutes", "hours"):
            return (offset if found[0] == text else None), None
    else:
        return None, None
    if found.start() and found.end() < len(text):
        return None, None
    rest = (text[: found.start()] + text[found.end() :]).strip(" ,").removeprefix("at ")
    if spoken := re.fullmatch(
        rf"({'|'.join(_PERIODS)}) (?:at )?([0-9]{{1,2}})(:[0-9]{{2}})?(.*)", rest
    ):
        period, hour, minutes, half = spoken.groups()
        # With am or pm the period adds nothing, as long as the two agree.
        agrees = half.strip() in ("", "am" if period == "morning" else "pm")
        rest = f"{_PERIODS[period]}{hour}{minutes or ':00'}" if agrees else rest
    return offset, rest
