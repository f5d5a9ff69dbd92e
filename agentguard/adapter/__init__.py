"""The five layers, as a framework's hooks call them. ``agentguard.integrations`` exports it."""
