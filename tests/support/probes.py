"""What these tests look at: exact words, and a store's traffic."""

import pytest

import agentguard as ag


def said(run):
    return [(each.rule, each.action, each.message) for each in run.violations]


def raised(error_type, function, *args, **kwargs):
    with pytest.raises(error_type) as caught:
        function(*args, **kwargs)
    return caught.value


def misuse(function, *args, **kwargs):
    return str(raised(ag.ConfigError, function, *args, **kwargs))


def told(error):
    """An error's rule and kind, its message for people and its feedback for the model."""
    return error.violation.rule, error.violation.kind, str(error), error.feedback


def within(guard, function, *args, session="s", principal=None):
    """Call in a run of its own. Gives the result or the exception, and the run."""
    with guard.run(session, principal=principal) as run:
        try:
            return function(*args), run
        except Exception as error:
            return error, run


class Wire:
    """Stands between a guard and its store, and can be cut."""

    def __init__(self, guard):
        self.cut, self.trips, self.before_next = False, 0, []
        self._transact, guard._store.transact = guard._store.transact, self._pass_on

    def _pass_on(self, transactions, now):
        self.trips += 1
        if self.cut:
            raise ag.StoreError("cut")
        if self.before_next and (action := self.before_next.pop(0)):
            waiting, self.before_next = self.before_next, []
            action()
            self.before_next = waiting
        return self._transact(transactions, now)


def foreign(package, name, base=Exception, **attributes):
    """An exception like one of a package that is not imported."""
    error = type(name, (base,), {"__module__": f"{package}.inner.errors"})()
    vars(error).update(attributes)
    return error


def interrupt():
    return foreign("langgraph", "GraphBubbleUp")
