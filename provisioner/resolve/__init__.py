"""Turns a request into a lock, and repairs what fails on the way."""
