"""Keeping a conversation inside a model's context."""
