"""Holding arguments, results, replies, state and answers to their contracts."""
