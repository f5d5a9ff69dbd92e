"""Noticing that an agent repeats itself."""
