"""Standing between a model and an action that cannot be taken back."""
