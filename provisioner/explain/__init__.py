"""Turns a pasted log into a stack and its likely causes."""
