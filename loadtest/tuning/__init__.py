"""Fits the constants of `auto`, and measures what each of its steps is worth."""
