"""The stages that stop an agent from spending without end."""
