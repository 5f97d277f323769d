"""What the service and the workers share: settings, the database, the spool and the broker."""
