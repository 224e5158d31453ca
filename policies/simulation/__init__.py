"""Simulated worlds, and the simulator that plays policies in them."""
