"""Installs a locked stack into a prefix."""
