"""Reads what the user has told pip, uv and conda about where packages come from."""
