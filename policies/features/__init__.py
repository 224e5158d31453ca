"""Turns numbers and categories into the columns that a linear model sums."""
