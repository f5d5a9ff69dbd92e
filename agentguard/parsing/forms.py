"""How a number, a date and a time are written when there is nothing to repair."""

PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"

_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:[Zz]|[+-][0-9]{2}:[0-9]{2})?"
ISO_FORMS = {"date": _ISO_DATE, "time": _ISO_TIME, "datetime": f"{_ISO_DATE}[Tt]{_ISO_TIME}"}
