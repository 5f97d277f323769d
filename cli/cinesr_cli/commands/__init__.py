"""One module a command. Each has a Typer `app`, and imports what is heavy only when it runs."""
