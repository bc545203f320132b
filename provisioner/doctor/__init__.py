"""Diagnoses any conda environment or venv, whoever made it."""
