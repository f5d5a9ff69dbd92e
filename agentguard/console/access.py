"""Who may look, who may act, and which requests come from the console's own pages."""

import base64
import hmac
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from agentguard.clock import Clock
from agentguard.errors import ConfigError
from agentguard.values.hosts import address_of, is_loopback

TOKEN_VARIABLE = "AGENTGUARD_CONSOLE_TOKEN"
READ_TOKEN_VARIABLE = "AGENTGUARD_CONSOLE_READ_TOKEN"
SESSION_COOKIE, NAME_COOKIE, NOTICE_COOKIE = "ag_session", "ag_name", "ag_notice"
SESSION_SECONDS = 12 * 3600
SHORTEST_TOKEN = 16

Role = Literal["operator", "reader"]

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass(frozen=True)
class Visitor:
    name: str
    """Blank until the person has said who they are."""
    can_act: bool
    form_token: str
    is_signed_in: bool


class Access:
    """With no token, it lets in whoever is on this machine, and no one else."""

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        allowed_hosts: Sequence[str] = (),
        token: str | None = None,
        read_token: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        for variable, value in ((TOKEN_VARIABLE, token), (READ_TOKEN_VARIABLE, read_token)):
            if value is not None and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", value):
                raise ConfigError(
                    f"{variable} needs at least {SHORTEST_TOKEN} ASCII characters, and no spaces"
                )
        if token is not None and token == read_token:
            raise ConfigError(f"{READ_TOKEN_VARIABLE} must differ from {TOKEN_VARIABLE}")
        given: dict[Role, str | None] = {"operator": token, "reader": read_token}
        self._tokens = {role: value.encode() for role, value in given.items() if value}
        self._proxies = {name.lower() for name in allowed_hosts}
        self._names = {"localhost", host.lower(), *map(_allowed_name, allowed_hosts)}
        if not self._tokens and (beyond := sorted(n for n in self._names if not is_loopback(n))):
            raise ConfigError(
                f"Serving on {beyond[0] or 'every address'} needs a token. Set {TOKEN_VARIABLE}."
            )
        # From the strongest token, so that several consoles behind one proxy agree.
        self._secret = next(iter(self._tokens.values()), None) or os.urandom(32)
        self._clock = clock or Clock()

    def require_known_host(self, request: Request) -> None:
        """DNS rebinding needs a name that a stranger controls, so a bare address is safe."""
        name = _name_in(request.headers.get("host", ""))
        if name is None or not (name in self._names or address_of(name)):
            raise HTTPException(
                421,
                "The console does not answer to this name. "
                "If the name is your proxy's, start the console with --allow-host.",
            )
        is_local = request.client is not None and is_loopback(request.client.host)
        is_relayed = any(header in request.headers for header in _PROXY_HEADERS)
        if not self._tokens and (is_relayed or not is_local):
            raise HTTPException(403, "A console with no token answers only on its own machine.")

    def require_same_origin(self, request: Request) -> None:
        """Another port of this host is another origin, though it shares the cookies."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            is_own = site in ("same-origin", "none")
        elif origin is not None:
            place = origin.lower().partition("://")[2]
            is_own = place == request.headers["host"].lower() or place in self._proxies
        else:
            is_own = True  # not a browser, or an old one: the form's token decides
        if not is_own:
            raise HTTPException(403, "This request came from another site, so nothing was done.")

    def visitor(self, request: Request, remembered_name: str) -> Visitor | None:
        """``None`` for someone who has to sign in first."""
        if not self._tokens:
            return Visitor(remembered_name, True, _signature(self._secret, "form"), False)
        cookie = request.cookies.get(SESSION_COOKIE, "")
        for role, token in self._tokens.items():
            session = _unsealed(token, "session", cookie)
            if session is not None and self._clock.time() < session["until"]:
                form_token = _signature(token, f"form:{cookie}")
                return Visitor(session["name"], role == "operator", form_token, True)
        return None

    def sign_in(self, offered: str, name: str) -> str | None:
        """The session's cookie. Each role signs with its own token, so a reader cannot forge
        an operator's, and changing a token ends its sessions."""
        found = [token for token in self._tokens.values() if same(offered, token.decode())]
        session = {"name": name, "until": self._clock.time() + SESSION_SECONDS}
        return _sealed(found[0], "session", session) if found else None

    def seal_notice(self, notice: Any) -> str:
        return _sealed(self._secret, "notice", notice)

    def open_notice(self, cookie: str) -> Any:
        return _unsealed(self._secret, "notice", cookie)


def same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode("utf-8", "replace"), secret.encode())


def local_path(wanted: str | None) -> str:
    """Where to send someone next: a page of this console, whatever was asked for."""
    is_local = wanted and re.fullmatch(r"/(?![/\\])[!-\[\]-~]{0,2000}", wanted)
    return wanted if wanted and is_local and not urlsplit(wanted).netloc else "/"


def _name_in(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return (found[1] or found[2]) if found else None


def _allowed_name(given: str) -> str:
    if (name := _name_in(given)) is None:
        raise ConfigError(f"--allow-host takes a name such as console.example.com, not {given!r}")
    return name


def _signature(key: bytes, text: str) -> str:
    return hmac.new(key, text.encode("utf-8", "replace"), "sha256").hexdigest()


def _sealed(key: bytes, purpose: str, data: Any) -> str:
    text = json.dumps(data, ensure_ascii=False).encode("utf-8", "replace")
    body = base64.urlsafe_b64encode(text).decode().rstrip("=")
    return f"{body}.{_signature(key, f'{purpose}:{body}')}"


def _unsealed(key: bytes, purpose: str, cookie: str) -> Any:
    body, _, signature = cookie.partition(".")
    if not same(signature, _signature(key, f"{purpose}:{body}")):
        return None
    return json.loads(base64.urlsafe_b64decode(body + "=="))
