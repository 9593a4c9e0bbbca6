"""The other formats of tables, matrices and graphs, one in each file."""
