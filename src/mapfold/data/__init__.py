"""Tables, matrices and graphs, wherever they come from."""
