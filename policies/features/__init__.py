"""Encodes numbers and categories as columns for a linear model."""
