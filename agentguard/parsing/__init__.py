"""From a model's text, or a program's value, to a value that meets its contract."""
