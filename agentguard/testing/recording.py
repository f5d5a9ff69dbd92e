"""A real model's replies, paid for once and then served from a file."""

import copy
import hashlib
import json
import threading
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from agentguard.errors import ConfigError
from agentguard.providers.fields import items
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.tuples import remove_tuple_items
from agentguard.values.files import read_json_values

VERSION = 1
_NOT_FORWARDED = ("host", "content-length", "accept-encoding", "connection")


class Raw(NamedTuple):
    status: int
    content_type: str
    body: str


class Recording:
    """A script for ``ScriptedServer``. It answers from ``path``, a JSON Lines file.

    With ``upstream``, a provider's base URL, a request that is not in the file is sent there and
    its reply is added. The file holds a hash of each request, and no header.
    """

    def __init__(self, path: str | PathLike[str], *, upstream: str | None = None) -> None:
        if upstream is not None and not upstream.startswith(("http://", "https://")):
            raise ConfigError(f"upstream must be an http or https URL, not {upstream!r}")
        self._path, self._upstream = Path(path), upstream
        self._replies: dict[str, list[Raw]] = {}
        self._served: Counter[str] = Counter()
        self._lock = threading.Lock()
        for line, entry in read_json_values(self._path) if self._path.exists() else ():
            if not isinstance(entry, dict) or entry.keys() != {"version", "request", *Raw._fields}:
                raise ConfigError(f"{path}, line {line}: this is not a recorded reply")
            if entry["version"] != VERSION:
                raise ConfigError(f"{path}, line {line}: made by a later version of agentguard")
            reply = Raw(*(entry[name] for name in Raw._fields))
            self._replies.setdefault(entry["request"], []).append(reply)

    def answer(self, path: str, request: Any, headers: Mapping[str, str]) -> Raw:
        """A request that comes again gets the next reply to it, as a model's answers vary."""
        endpoint = path.partition("?")[0].rpartition("/")[2]
        key = _key(endpoint, request)
        if key not in self._replies and (old := _old_key(endpoint, request)) in self._replies:
            key = old
        with self._lock:
            replies, turn = self._replies.get(key, []), self._served[key]
            if turn < len(replies) or (replies and self._upstream is None):
                self._served[key] += 1
                return replies[turn % len(replies)]
        if self._upstream is None:
            raise LookupError(f"{self._path.name} has no reply to this request. Give upstream=.")
        reply = _forward(self._upstream.rstrip("/") + path, request, headers)
        if reply.status == 200:
            entry = {"version": VERSION, "request": key, **reply._asdict()}
            with self._lock, self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry, ensure_ascii=False) + "\n")
                self._replies.setdefault(key, []).append(reply)
                self._served[key] += 1
        return reply


def _key(endpoint: str, request: Any) -> str:
    return hashlib.sha256(json.dumps([endpoint, request], sort_keys=True).encode()).hexdigest()


def _old_key(endpoint: str, request: Any) -> str:
    """Earlier releases described a tuple with no ``items``, and their recordings must play."""
    for tool in items(request := copy.deepcopy(request), "tools"):
        remove_tuple_items([*(BUILT_IN.read_tools(tool) or {}).values()])
    return _key(endpoint, request)


def _forward(url: str, request: Any, headers: Mapping[str, str]) -> Raw:
    outgoing = urllib.request.Request(url, json.dumps(request).encode())
    for name, value in headers.items():
        if name.lower() not in _NOT_FORWARDED:
            outgoing.add_unredirected_header(name, value)  # a redirect must not get the key
    try:
        response = urllib.request.urlopen(outgoing, timeout=600)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        body = response.read().decode("utf-8", "replace")
        return Raw(response.status, response.headers.get("Content-Type", "application/json"), body)
