import gc
import re
from importlib import import_module

import pytest

from agentguard.values.patterns import LazyPattern


def test_a_pattern_is_not_compiled_until_it_is_used():
    broken = LazyPattern("(")
    with pytest.raises(re.error):
        broken.search("text")


def test_it_takes_flags_and_positions_as_a_compiled_pattern_does():
    pattern = LazyPattern("a+", re.IGNORECASE)
    assert pattern.search("a-AA", 1).span() == (2, 4)
    assert pattern.sub("", "a-AA") == "-"
    assert not hasattr(pattern, "serach")


def test_every_pattern_of_the_package_compiles():
    for name in ("checks", "parsing.contract", "audit.redaction", "values.files", "values.tokens"):
        import_module(f"agentguard.{name}")
    gc.unfreeze()  # what conftest.py has frozen is not listed
    patterns = [each for each in gc.get_objects() if type(each) is LazyPattern]
    gc.freeze()
    ours = [each for each in patterns if each.pattern != "("]
    assert len(ours) > 100
    for pattern in ours:
        pattern.search("")
