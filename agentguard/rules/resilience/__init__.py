"""Dealing with a dependency that fails or hangs."""
