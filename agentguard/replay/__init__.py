"""Putting recorded conversations through a guard's rules, with nothing run or enforced."""
