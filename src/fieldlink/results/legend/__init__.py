"""Legend entries and their colours."""
