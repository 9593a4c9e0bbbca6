"""Growing one tree from binned rows."""
