"""Where a value comes from, which decides how far it may be repaired."""


class Mode:
    def __init__(
        self,
        *,
        from_model: bool = False,
        extras_pass: bool = False,
        exact: bool = False,
        afresh: bool = False,
    ) -> None:
        self.from_model = from_model
        """Structure drifts too. A program that sends one item for a list has a bug."""
        self.extras_pass = extras_pass
        self.exact = exact
        """Nothing is repaired."""
        self.afresh = afresh
        """Instances are taken apart, so that the validator does not trust them."""


MODEL = Mode(from_model=True)
ARGUMENT = Mode()
RESULT = Mode(extras_pass=True)
EXACT = Mode(extras_pass=True, exact=True)
STATE = Mode(extras_pass=True, exact=True, afresh=True)
