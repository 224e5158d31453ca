"""Reads users' files: tables, definitions and logs. Nothing here prints or calls the service."""
