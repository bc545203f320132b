"""The programs that solve and install conda packages."""
