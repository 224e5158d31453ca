"""Simulated applications and their visitors. Each knows true rates that the service does not."""
