"""Where state is kept between calls: memory, SQLite or Redis."""
