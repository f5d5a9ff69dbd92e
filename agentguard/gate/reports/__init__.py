"""The result of a check, as a file."""
