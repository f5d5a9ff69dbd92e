"""The audit log: writing it off the request path, and reading it afterwards."""
