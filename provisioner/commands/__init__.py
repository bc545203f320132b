"""The steps of each command, in a file that is named after it."""
