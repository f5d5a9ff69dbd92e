"""Telling an id, account, address or link from other words, by its look alone."""

from agentguard.values.patterns import LazyPattern

EMAIL = LazyPattern(
    r"[A-Za-z0-9][A-Za-z0-9_.+'%-]{0,63}@(?:[A-Za-z0-9-]{1,63}\.){1,6}[A-Za-z]{2,24}"
)
LINK_STARTS = ("http://", "https://", "www.")
FILE_NAME = LazyPattern(r"[^\n]*[^\s.]\s?\.\s?[A-Za-z][A-Za-z0-9]{0,7}|[^\n]*\.7z")

_WORD = LazyPattern(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*")
_IBAN = LazyPattern(r"[A-Z]{2}\d\d[A-Z0-9]{4}\d{5}[A-Z0-9]{2,21}")
_UUID = LazyPattern(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# ORD-1042, INV-2026-0042, cus_9f3Ka81b, i-0a1b2c3d4e, SF1234567890
_PREFIXED = LazyPattern(
    r"[A-Z]{2,8}(?:-[A-Z]{1,8})?[-_][A-Z]?\d{4,}(?:[-_][A-Z0-9]+)*"
    r"|[a-z]{1,12}[-_](?=(?:[A-Za-z]*\d){3})(?=\d*[A-Za-z]+\d)[A-Za-z0-9]{8,}"
    r"|[a-z]+(?:_[a-z]+){0,2}_\d{5,}|[A-Z]{1,4}\d{7,}[A-Z]{0,2}"
)
_ENDS_IN_YEAR = LazyPattern(
    r"[A-Za-z_-]+(?:19|20)\d\d(?:[-_]?[01]\d(?:[-_]?[0-3]\d)?|[-_]?[QH]\d)?"
)
_NO_ID = LazyPattern(
    r"(?i)"
    # Dates and times
    r"(?:19|20)\d\d[-_]?(?:0\d|1[0-2])(?:[-_]?[0-3]\d(?:T\d*Z?)?)?"
    r"|\d{1,4}-\d{1,4}(?:-\d\d?|(?<=-\d\d)-(?:19|20)\d\d|(?<=-\d)-(?:19|20)\d\d)?"
    r"|(?:\d\d?-?)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}-?\d{1,4}(?:-\d+)?"
    r"|\d{4}-?[QHW]\d\d?|(?:[QH]\d|FY|CY)-?\d{2,4}(?:-?[QH]?\d\d?)?"
    # Quantities, sizes and ranges: 256GB, 30-minute, 1920x1080, 9am-5pm, USD1200
    r"|\d+(?:-\d+)?-?(?-i:[a-z]{1,12}|[KMGT]i?[Bb](?:ps)?|[kKMG]?Hz|mAh|[kK]?Wh?|[AP]M|RPM|DPI)"
    r"(?:-[a-z]+)*|\d+[a-z]{1,4}-\d+[a-z]{1,4}|\d+(?:x\d+)+[a-z]{0,2}|(?:\d+[dhms]){2,4}"
    r"|(?:USD|EUR|GBP|CNY|RMB|JPY|CHF|HKD|CAD|AUD|INR)-?\d+|\d+(?:USD|EUR|GBP|CNY|RMB|JPY)"
    # Versions, standards and other names that a model knows without being told
    r"|v\d{1,3}(?:[-_]\w+)*|0x[0-9a-f]+|x86[-_]64"
    r"|(?:ISO|IEC|IEEE|RFC|PEP|CVE|CWE|SHA|AES|RSA|UTF|UTC|GMT|COVID|HTTP|TLS|GPT|ECMA|ES|ANSI|NIST"
    r"|FIPS|ASTM|DIN|GB|ICD|ORA|BASE|INT|UINT|FLOAT|CP|WINDOWS|RTX|GTX|ED)[-_]?\d{1,5}(?:-\d+)*"
)


def kind_of(word: str) -> str | None:
    """``"token"`` is what could be an id, and could as well be a product's name or a number."""
    if "@" in word:
        return "email" if EMAIL.fullmatch(word) else None
    if len(word) > 80 or word.isalpha() or not _WORD.fullmatch(word):
        return None
    if word.replace("-", "").replace("_", "").isalpha() or _NO_ID.fullmatch(word):
        return None
    if len(word) > 14:
        if _IBAN.fullmatch(word):
            return "account"
        if _UUID.fullmatch(word):
            return "id"
    return "id" if _PREFIXED.fullmatch(word) and not _ENDS_IN_YEAR.fullmatch(word) else "token"


def count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))
