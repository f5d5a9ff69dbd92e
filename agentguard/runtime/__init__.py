"""Threads, event loops, finalisers and exceptions: what the guard must get right about Python."""
