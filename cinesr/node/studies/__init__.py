"""Studies as people see them and act on them: in the console, the API and the commands."""
