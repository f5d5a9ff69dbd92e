"""``agentguard compare``: what got better and worse between two reports of the gate."""
