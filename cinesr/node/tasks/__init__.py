"""The slices that workers compute: their leases, their files and the wake-up messages."""
