import socket


def seen(run):
    return [(violation.rule, violation.action) for violation in run.violations]


class Script:
    """Returns or raises each outcome in turn, repeating the last."""

    def __init__(self, *outcomes):
        self.outcomes = outcomes
        self.calls = []

    def __call__(self, *args):
        outcome = self.outcomes[min(len(self.calls), len(self.outcomes) - 1)]
        self.calls.append(args)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    @property
    def count(self):
        return len(self.calls)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
