"""One reader for each format of dependency file."""
