"""Finding a register's files, and reading their documents as they are."""
