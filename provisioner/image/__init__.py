"""Generations that are kept as one squashfs file, which each command mounts for itself."""
