"""The `cinesr` command: it parses and prints."""
