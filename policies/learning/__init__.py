"""Keeps a policy's state as feedback arrives: late, revised, or not at all."""
