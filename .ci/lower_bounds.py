"""Prints the requirements of the extras that are named, each pinned to its lower bound."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
for extra in sys.argv[1:]:
    for requirement in project["project"]["optional-dependencies"][extra]:
        print(requirement.replace(">=", "=="))
