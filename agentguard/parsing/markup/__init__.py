"""What open models leave in their text: tool calls and reasoning."""
