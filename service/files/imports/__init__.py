"""Reads past results for `manyarms import`, and splits them into requests."""
