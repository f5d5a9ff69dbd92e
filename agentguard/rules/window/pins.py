"""Instructions that a window keeps for the whole session."""

import json

from agentguard.engine.call import Call
from agentguard.engine.run import Run, session_key
from agentguard.errors import ConfigError, StoreError
from agentguard.options import require_type
from agentguard.stores.base import Expect, Put

MAX_PINS = 100


def pins_key(run: Run) -> str:
    return "pins:" + session_key(run)


def pins_of(run: Run, stored: str | None) -> list[str]:
    same_session = (each for each in run.lineage[::-1] if each.session_id == run.session_id)
    own = (pin for each in same_session for pin in each.memory.get("pins", ()))
    return list(dict.fromkeys([*json.loads(stored or "[]"), *own]))


def pin(run: Run, text: str) -> None:
    require_type("A pin", text or None, str, "text that is not empty")
    run.memory.setdefault("pins", []).append(text)
    if run.session_id is None:
        return
    store, now, stored = run.config.store, run.config.clock.time(), None
    store.note_lasting_use()
    try:
        while True:
            if len(pins := pins_of(run, stored)) > MAX_PINS:
                run.memory["pins"].remove(text)
                raise ConfigError(f"A session can have at most {MAX_PINS} pins")
            put = Put(pins_key(run), json.dumps(pins), now + run.config.session_ttl)
            failed, (stored, _) = store.transact([[Expect(put.key, stored), put]])[0]
            if failed is None:
                return
    except StoreError as error:
        message = f"a pin holds for this run only, as the store is unavailable ({error})"
        Call(run.config, "state", "pin", {}, run).report("store.unavailable", message)
