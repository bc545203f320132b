"""One file that holds a lock and every package that it needs, for a machine with no network."""
