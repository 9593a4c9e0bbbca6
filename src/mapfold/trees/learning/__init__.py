"""Learning a model from binned rows: one tree, a forest or boosted trees."""
