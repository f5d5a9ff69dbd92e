"""Spans, metrics and log lines. Nothing here may fail a call."""
