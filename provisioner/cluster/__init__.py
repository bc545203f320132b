"""Reaches a cluster's GPU nodes through Slurm, or through a command of the user's."""
