"""Where a log is: a file's path, or the URL of a PostgreSQL database."""

import os
import re

from agentguard.errors import ConfigError

Location = str | os.PathLike[str]

# pathlib makes one slash of the two. Such a path must not become a file named for a password.
_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?:/", re.IGNORECASE)
_URL = re.compile(r"(\s*[\w+.-]{2,}:(?://|/(?=.*@)))(.*)", re.DOTALL)
_SECRET_OPTION = re.compile(r"(?:^|[?&\s])\w*(?:password|secret) *=.*", re.DOTALL | re.IGNORECASE)


def is_postgres(location: Location) -> bool:
    return _POSTGRES.match(os.fspath(location)) is not None


def require_location(location: Location) -> None:
    text = os.fspath(location)
    # Anything that may hold a password would otherwise become the name of a file.
    is_other = text == ":memory:" or "://" in text or shown(text) != text
    if is_other and not is_postgres(text):
        raise ConfigError(
            "An audit log is the path of a file, such as audit.db, or a postgresql:// URL, "
            f"not {shown(text)!r}"
        )


def shown(location: Location) -> str:
    """For messages. A URL loses its user, its password and its options, however ill-formed."""
    text = os.fspath(location)
    if not (url := _URL.match(text)):
        return _SECRET_OPTION.sub("", text)
    rest, options = url[2], _SECRET_OPTION.search(url[2])
    if options and "@" in options[0]:  # it may belong to either of two passwords
        return url[1] + "..."
    return url[1] + rest.rpartition("@")[2].partition("?")[0]
