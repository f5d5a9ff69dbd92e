"""Whether the values that a model writes are in the text that it was given."""
