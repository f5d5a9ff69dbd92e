"""Stopping an agent from spending without end."""
