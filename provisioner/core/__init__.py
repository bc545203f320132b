"""What every other package uses: errors, findings, files, versions and settings."""
