"""A name for a tool that every API accepts."""

import hashlib
import re

_VALID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_LONGEST_STEM = 55


def valid_name(name: str) -> str:
    """``name`` if it is 1 to 64 of ``[a-zA-Z0-9_-]``, or else one that is, made from it alone.

    Stored histories hold these names, so they must not change between releases.
    """
    if _VALID.fullmatch(name):
        return name
    stem = "_".join(re.findall(r"[a-zA-Z0-9_-]+", name))
    if not stem[:1].isalpha():
        stem = f"tool_{stem}".rstrip("_")
    # The hash keeps crm.find apart from crm/find, and from a tool named crm_find.
    mark = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    return f"{stem[:_LONGEST_STEM]}_{mark}"
