"""Numbers written as text, in the spellings that have exactly one reading."""

from decimal import Decimal

from agentguard.values.patterns import LazyPattern

NARROW = {0xFF01 + offset: 0x21 + offset for offset in range(94)} | {0x3000: " ", 0x2212: "-"}
"""Full-width ASCII to ASCII. NFKC would also turn ² into 2."""

_LONGEST = 400
_DECIMAL = LazyPattern(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_ONE_GROUP = LazyPattern(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = LazyPattern(
    r"(?P<whole>[+-]?[1-9][0-9]{0,2}(?P<mark>[,._'\u00a0\u202f\u2009])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?"
)
_CHINESE_DIGITS = "零一二三四五六七八九"
_CHINESE_UNITS = {"十": 10, "百": 100, "千": 1000}
_CHINESE_VARIANTS = str.maketrans(
    "〇○两兩壹贰叁肆伍陆柒捌玖拾佰仟萬", "零零二二一二三四五六七八九十百千万"
)


class WrittenFloat(float):
    """A float that remembers its digits, for an integer or a Decimal that needs them all."""

    __slots__ = ("text",)
    text: str


def exact(number: float) -> Decimal:
    return Decimal(getattr(number, "text", None) or repr(float(number)))


def read_number(text: str, *, whole: bool = False) -> Decimal | None:
    """The number that ``text`` spells, or ``None``. ``whole`` says that an integer is due."""
    if len(text) > _LONGEST:
        return None
    text = text.translate(NARROW).strip()
    if group := _ONE_GROUP.fullmatch(text):
        # 1,250 is a thousand and more in English, and one and a quarter in German. It can only be
        # the first for an integer. 1.250 is what JSON says it is, which no one means by a count.
        if whole != (group[1] == ","):
            return None
        return Decimal(text.replace(",", ""))
    if _DECIMAL.fullmatch(text):
        return Decimal(text)
    if grouped := _GROUPED.fullmatch(text):
        digits = grouped["whole"].replace(grouped["mark"], "")
        return Decimal(f"{digits}.{grouped['fraction']}" if grouped["fraction"] else digits)
    spelt = _chinese(text)
    return None if spelt is None else Decimal(spelt)


def read_digits(text: str) -> int | None:
    """A part of a date: 15, 十五, or digit by digit as in 二〇二四."""
    text = text.translate(_CHINESE_VARIANTS)
    if text.isascii():
        return int(text)
    if len(text) == 4 and all(character in _CHINESE_DIGITS for character in text):
        return int("".join(str(_CHINESE_DIGITS.index(character)) for character in text))
    return _chinese(text.removeprefix("零") or text)


def _chinese(text: str) -> int | None:
    """Only a numeral in its full form counts: 三四 is "three or four", and 一百五 is colloquial."""
    text = text.translate(_CHINESE_VARIANTS)
    total = digit = 0
    for character in text[:20]:
        if character in _CHINESE_DIGITS:
            digit = _CHINESE_DIGITS.index(character)
        elif character in _CHINESE_UNITS:
            total, digit = total + (digit or 1) * _CHINESE_UNITS[character], 0
        elif character == "万":
            total, digit = (total + digit) * 10_000, 0
        else:
            return None
    total += digit
    if total >= 10**8:
        return None
    full = _in_chinese(total)
    return total if text == full or (full.startswith("一十") and text == full[1:]) else None


def _in_chinese(number: int) -> str:
    for size, unit in ((10_000, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            head, rest = divmod(number, size)
            gap = "零" if 0 < rest < size // 10 else ""
            return _in_chinese(head) + unit + gap + (_in_chinese(rest) if rest else "")
    return _CHINESE_DIGITS[number]
