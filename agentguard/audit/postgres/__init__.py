"""A log in PostgreSQL. Only a guard that uses it imports psycopg."""
