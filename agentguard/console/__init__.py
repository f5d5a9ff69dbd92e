"""A web application over the store and the audit log, for the people who run an agent."""
