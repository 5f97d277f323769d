"""What each destination is owed, and what it has stored."""
