"""What the project's Python code shows, read without running it."""
