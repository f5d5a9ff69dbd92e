"""What a person on call can see and change in a running fleet."""
