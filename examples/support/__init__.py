"""The shop, the scripted model and the printing behind support_agent.py."""
