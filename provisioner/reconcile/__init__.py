"""The one way to change an environment: resolve, install, verify, and repair what fails."""
