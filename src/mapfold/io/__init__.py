"""Finding files, cutting them into splits, and reading them as tables, matrices and graphs."""
