"""Searches for the stacks that pass every rule."""
