"""Every rule, by its job. A layer says which of them it runs."""
