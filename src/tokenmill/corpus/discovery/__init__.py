"""Finding a register's files."""
