"""Turns a project and the user's options into the solver's Request."""
