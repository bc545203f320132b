"""Reads setup.py and setup.cfg, and runs neither."""
