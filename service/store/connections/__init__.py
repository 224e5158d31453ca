"""Finds the Redis primaries, connects to them and watches their condition."""
