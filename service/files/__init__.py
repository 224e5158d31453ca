"""Reads users' files: tables, definitions and logs."""
