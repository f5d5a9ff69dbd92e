"""``agentguard console --demo``: a made-up shop, whose support agent really runs under a guard."""
