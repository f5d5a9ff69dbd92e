"""The shapes of OpenAI's and Anthropic's replies and messages, as objects or dicts."""
