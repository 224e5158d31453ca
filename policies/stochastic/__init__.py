"""Policies for rewards that are drawn from a fixed distribution for each arm."""
