"""The files that ``agentguard init`` writes."""

from importlib.resources import files
from pathlib import Path

from agentguard.errors import ConfigError

NAMES = ("suite.yaml", "example_agent.py")


def write_starter(folder: Path) -> list[Path]:
    paths = [folder / name for name in NAMES]
    if taken := [path for path in paths if path.exists()]:
        raise ConfigError(f"{taken[0]} already exists. Nothing was written; name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.write_bytes(files(__name__).joinpath(path.name).read_bytes())
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}") from None
    return paths
