"""Runs a project's code so that it leaves nothing behind.

`sandbox.py` is the interface. The other modules run in the keeper, and use only the standard library.
"""
