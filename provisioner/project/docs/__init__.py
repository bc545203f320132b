"""What a README, an install page or a Dockerfile says."""
