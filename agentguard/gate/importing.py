"""Finding the object that a user names as ``module:name``."""

import importlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentguard.errors import ConfigError
from agentguard.text import suggest


def import_object(path: str, folder: Path, fits: Callable[[Any], bool], described: str) -> Any:
    """``folder`` goes first on ``sys.path``, and stays there for the module's own imports."""
    module, _, name = path.rpartition(":")
    if not (module and name):
        raise ConfigError(f"{path!r} should be written as module:name")
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if (entry := str(folder.resolve())) not in sys.path[:1]:
        sys.path.insert(0, entry)
    try:
        found: Any = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"importing {module} raised {with_place(error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise ConfigError(f"{module} has no {name}. {suggest(part, public)}")
        found = getattr(found, part)
    if not fits(found):
        raise ConfigError(f"{path} should be {described}, not {type(found).__name__}")
    return found


def with_place(error: BaseException) -> str:
    """An exception of the user's own code, for its developer: type, text and line."""
    package = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<")) and "importlib" not in frame.filename
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error!s:.500}".removesuffix(": ") + place
