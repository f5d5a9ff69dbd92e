"""One module for each layer says which options it takes, and which rules it runs."""
