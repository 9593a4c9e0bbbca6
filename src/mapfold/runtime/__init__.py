"""Jobs, settings, tasks, threads, statistics and errors. The only layer that knows MPI."""
