"""Policies that assume nothing about how rewards arise."""
