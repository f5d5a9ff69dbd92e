"""A module for each page: what it shows, and the actions that it offers."""
