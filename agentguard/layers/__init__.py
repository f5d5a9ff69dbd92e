"""One module for each layer says which stages it chains."""
