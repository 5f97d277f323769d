"""The database: its engine, transactions and tables."""
