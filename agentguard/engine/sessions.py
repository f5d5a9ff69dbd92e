"""Whose session state is, and where it is kept."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.run import session_key
from agentguard.errors import ConfigError
from agentguard.stores.base import digest
from agentguard.stores.client import StoreClient
from agentguard.values.canonical import NotData, canonical, comparable
from agentguard.values.paths import without_paths


def required_session(call: Call, purpose: str) -> str:
    if call.run.session_id is None:
        raise ConfigError(
            f"{call.name}: {purpose} needs a session. Open the run as guard.run(session_id)."
        )
    return session_key(call.run)


def sessions_around(call: Call) -> list[tuple[StoreClient, str]]:
    """Each store and session that the call is part of, through every run around it."""
    runs = call.run.lineage
    stores = dict.fromkeys([call.config.store, *(run.config.store for run in runs)])
    sessions = dict.fromkeys(session_key(run) for run in runs if run.session_id is not None)
    return [(store, session) for store in stores for session in sessions]


def fact_key(call: Call, tool: str, names: Mapping[str, str]) -> str:
    """The key for "``tool`` was called with these values". ``names`` maps its names to ours."""
    ours = comparable(arguments_as_data(call, names.values()))
    # As text, since one tool may take an id as 7 and another as "7".
    values = {
        their: ours[our] if isinstance(ours[our], dict | list) else str(ours[our])
        for their, our in names.items()
    }
    return "called:" + digest(session_key(call.run), tool, values)


def identity_of(call: Call, arguments: Any) -> Any:
    """``arguments``, less the parts that the tool's ``ignore`` names by a path."""
    paths = call.origin.target.ignored_paths if call.origin.target is not None else ()
    return without_paths(arguments, paths) if paths else arguments


def identity_as_data(call: Call, names: Iterable[str] | None = None) -> dict[str, Any]:
    data: dict[str, Any] = identity_of(call, arguments_as_data(call, names))
    return data


def arguments_as_data(call: Call, names: Iterable[str] | None = None) -> dict[str, Any]:
    data = {}
    for name in call.arguments if names is None else names:
        try:
            data[name] = canonical(call.arguments.get(name))
        except (NotData, RecursionError) as error:
            raise ConfigError(
                f"{call.name}: the argument {name!r} is not data ({error!s:.80}), so one call "
                "cannot be told from another. Name it in ignore=."
            ) from None
    return data
