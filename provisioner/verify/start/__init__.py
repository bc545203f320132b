"""Runs a project in an environment, and judges how far it gets."""
