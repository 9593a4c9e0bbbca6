"""Keys and values in columns: their types, names, hashes and order."""
