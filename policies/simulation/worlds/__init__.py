"""Simulated worlds. `base` has the interface."""
