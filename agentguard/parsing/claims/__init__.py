"""Where an answer says that an action was done, and whether a tool call bears that out."""
