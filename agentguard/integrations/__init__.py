"""One adapter for each agent framework. Each module needs the extra of its name."""
