"""What the guard has seen of a run and its session: calls, words and prompts."""
