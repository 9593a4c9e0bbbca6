"""From texts, sets, graphs and matrices to rows that can be compared."""
