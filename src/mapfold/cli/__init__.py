"""The command line. It parses, calls the API and prints; a job's command follows from its options class."""
