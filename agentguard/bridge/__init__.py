"""The five layers for an agent whose loop is someone else's. Adapters only translate."""
