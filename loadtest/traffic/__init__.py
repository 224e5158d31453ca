"""Drives a running service over HTTP from a simulated world. See docs/operations/capacity.md."""
