"""Table files in, typed frames out; and results as CSV."""
