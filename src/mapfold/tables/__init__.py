"""The programming model of Piccolo: partitioned tables that kernels read and update."""
