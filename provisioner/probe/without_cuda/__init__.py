"""The folder that a build for a CPU environment gets as its PYTHONPATH."""
