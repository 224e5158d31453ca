"""Simulated shops, and the pricing of their catalogues."""
