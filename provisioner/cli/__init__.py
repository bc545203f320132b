"""The command line. It parses arguments, calls one module of `commands`, and prints the result."""
