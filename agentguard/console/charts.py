"""The geometry of a chart. Positions are in percent, so that it stretches and its text does not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple


class Series(NamedTuple):
    name: str
    tone: str
    """A colour's class in the style sheet."""
    values: Sequence[float | None]


class Period(NamedTuple):
    tick: str
    name: str
    link: str


class Mark(NamedTuple):
    """A rectangle's corners, or a line's ends."""

    tone: str
    x: float
    y: float
    x2: float
    y2: float


class Column(NamedTuple):
    period: Period
    x: float
    width: float
    values: list[str]


@dataclass(frozen=True)
class Chart:
    series: Sequence[Series]
    columns: list[Column]
    marks: list[Mark]
    is_bars: bool
    scale: list[str]
    """The labels of the top, the middle and the bottom."""

    @property
    def ticks(self) -> list[Column]:
        """Few enough for a phone, and clear of both edges."""
        step = math.ceil(len(self.columns) / 4)
        return self.columns[step // 2 :: step]


Format = Callable[[float], str]


def bars(
    periods: Sequence[Period], series: Sequence[Series], say: Format, axis: Format | None = None
) -> Chart:
    """Stacked, the first series at the bottom."""
    columns = _columns(periods, series, say)
    stacks = list(zip(*(each.values for each in series), strict=True))
    top = _ceiling(max(sum(filter(None, stack)) for stack in stacks), stacks)
    marks = []
    for column, stack in zip(columns, stacks, strict=True):
        left, right, floor = column.x + column.width * 0.14, column.x + column.width * 0.86, 100.0
        for each, value in zip(series, stack, strict=True):
            if value:
                height = max(100 * value / top, 1)  # one failure in thousands still shows
                marks.append(Mark(each.tone, left, floor - height, right, floor))
                floor -= height
    return Chart(series, columns, marks, True, _scale(top, axis or say))


def lines(periods: Sequence[Period], series: Sequence[Series], say: Format) -> Chart:
    """A period with no value leaves a gap."""
    columns = _columns(periods, series, say)
    top = _ceiling(max((value or 0 for each in series for value in each.values), default=0))
    marks = []
    for each in series:
        points = [
            None if value is None else (column.x + column.width / 2, 100 - 100 * value / top)
            for column, value in zip(columns, each.values, strict=True)
        ]
        for point, following in pairwise([*points, None]):
            if point is not None:
                marks.append(Mark(each.tone, *point, *(following or point)))
    return Chart(series, columns, marks, False, _scale(top, say))


def _columns(periods: Sequence[Period], series: Sequence[Series], say: Format) -> list[Column]:
    width = 100 / len(periods)
    texts = [["–" if value is None else say(value) for value in each.values] for each in series]
    return [
        Column(period, index * width, width, [each[index] for each in texts])
        for index, period in enumerate(periods)
    ]


def _ceiling(highest: float, stacks: Sequence[Sequence[float | None]] = ()) -> float:
    """A round number whose half is round too, and for counts, whole."""
    are_counts = bool(stacks) and all(isinstance(v, int) for stack in stacks for v in stack)
    if highest <= 0 or (are_counts and highest <= 2):
        return 2
    power = 10.0 ** math.floor(math.log10(highest))
    steps = (2, 4, 6, 8, 10) if are_counts and power == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next((step * power for step in steps if step * power >= highest), highest)


def _scale(top: float, say: Format) -> list[str]:
    return [say(top), say(top / 2), "0"]
