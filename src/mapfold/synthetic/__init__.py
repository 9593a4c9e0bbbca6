"""Generated graphs and tables, for trials and benchmarks."""
