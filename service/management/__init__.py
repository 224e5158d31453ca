"""Defining, importing, backing up and restoring experiments, and background upkeep."""
