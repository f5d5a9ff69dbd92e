"""Rules that notice when a protection is believed to be on, and is not."""
