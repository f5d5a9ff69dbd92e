"""Telling a real card, account or identity number from any other run of digits."""

from collections.abc import Iterable
from datetime import date
from string import ascii_letters

from agentguard.values.patterns import LazyPattern

# Each scheme's opening digits, and the lengths that it issues.
_CARDS = (
    (r"4", (13, 16, 19)),  # Visa
    (r"5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,)),  # Mastercard
    (r"3[47]|1800|2131", (15,)),  # American Express, and JCB's older ranges
    (r"30[0-5]|309|3[689]", range(14, 20)),  # Diners Club
    (r"35|220[0-4]|6[0245]|81|9792", range(16, 20)),  # JCB, Mir, Discover, UnionPay, RuPay, Troy
    (r"50|5[6-8]|6[37]|0604", range(12, 20)),  # Maestro
)
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_LENGTH = {code: length for length, codes in _IBAN_LENGTHS.items() for code in codes.split()}
_PROVINCE = LazyPattern(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")


def card_prefixes(lengths: Iterable[int]) -> str:
    """A pattern for the opening digits of the cards that have one of ``lengths``."""
    return "|".join(start for start, issued in _CARDS if set(issued) & set(lengths))


_CARD_PREFIX = {length: LazyPattern(card_prefixes([length])) for length in range(12, 20)}
_PLAIN = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes(sum(divmod(2 * n, 10)) for n in range(10)))
_LETTER_VALUES = {ord(letter): str(int(letter, 36)) for letter in ascii_letters}


def is_card(digits: str) -> bool:
    prefix = _CARD_PREFIX.get(len(digits))
    if prefix is None or not prefix.match(digits):
        return False
    raw = digits.encode()
    return sum(raw[::-2].translate(_PLAIN) + raw[-2::-2].translate(_DOUBLED)) % 10 == 0


def is_iban(compact: str) -> bool:
    return int((compact[4:] + compact[:4]).translate(_LETTER_VALUES)) % 97 == 1


def is_ssn(digits: str) -> bool:
    area = digits[:3]
    return (
        area not in ("000", "666") and area < "900" and digits[3:5] != "00" and digits[5:] != "0000"
    )


def is_resident_id(text: str) -> bool:
    try:
        date(int(text[6:10]), int(text[10:12]), int(text[12:14]))
    except ValueError:
        return False
    values = [10 if each in "xX" else int(each) for each in text]
    checksum = sum(value * 2 ** (17 - index) for index, value in enumerate(values)) % 11
    return checksum == 1 and _PROVINCE.match(text) is not None
