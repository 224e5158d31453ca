"""Reads the tables from which simulated worlds are made."""
