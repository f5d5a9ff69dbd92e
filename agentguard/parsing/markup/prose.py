"""Telling a reply's prose from the code and quotations that it shows, whole or piece by piece."""

from agentguard.values.patterns import LazyPattern

_LANDMARK = LazyPattern(r"[`<\[◁\n]")
_INDENT = LazyPattern(r"[^\S\n]*+")
_RUN = LazyPattern(r"`{1,20}|~{1,20}")


class Prose:
    """Walks Markdown once. How the text is split makes no difference to what it finds."""

    def __init__(self) -> None:
        self.opens_line = False
        """Whether the mark that was last found is the first thing on its line."""
        self.indent = 0
        self._line_is_blank = True
        self._line_is_shown = False
        self._code = ""
        """The backticks or tildes that opened the code that we are in."""
        self._code_began_here = False
        self._code_has_tag = False

    def next_mark(self, text: str, at: int, *, ended: bool) -> tuple[int, bool]:
        """The next place in prose where markup could start, and ``True``. Go on one past it.

        With ``False``, the place is where to go on when there is more text.
        """
        while True:
            first = self._line_is_blank
            if first:
                end = _INDENT.match(text, at).end()  # type: ignore[union-attr]
                self.indent += end - at + 3 * text.count("\t", at, end)
                at = end
            else:
                landmark = _LANDMARK.search(text, at)
                at = landmark.start() if landmark else len(text)
            if at >= len(text):
                return at, False
            char = text[at]
            if char == "\n":
                self._end_line()
                at += 1
                continue
            end = at + 1
            if char in "`~":
                end = _RUN.match(text, at).end()  # type: ignore[union-attr]
                if end == len(text) and not ended:
                    return at, False
                self._pass_run(text[at:end], text[end : end + 1])
            elif self._code and char == "<":
                self._code_has_tag = True
            if first:
                self._line_is_blank = False
                self._line_is_shown = self.indent >= 4 or char == ">"
            if not (self._code or self._line_is_shown or char in "`~"):
                self.opens_line = first
                return at, True
            at = end

    def _end_line(self) -> None:
        # A stray backtick must not hide the next line, but quoted markup may go on there.
        if len(self._code) < 3 and (self._line_is_blank or not self._code_has_tag):
            self._code = ""
        self._line_is_blank, self._code_began_here, self.indent = True, False, 0

    def _pass_run(self, run: str, following: str) -> None:
        if not self._code:
            if run[0] == "`" or len(run) >= 3:
                self._code, self._code_began_here, self._code_has_tag = run, True, False
        elif len(self._code) < 3:
            if run == self._code:
                self._code = ""
        elif run.startswith(self._code) and (
            self._code_began_here or (self._line_is_blank and not following.isalnum())
        ):
            self._code = ""
