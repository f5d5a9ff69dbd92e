"""The records and mechanisms that every other folder builds on."""
