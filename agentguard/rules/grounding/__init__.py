"""Rules that hold what a model says and does against what the guard has seen."""
