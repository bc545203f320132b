"""Reaches a cluster's GPU nodes through Slurm."""
