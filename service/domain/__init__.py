"""Definitions, requests and the rules of an outcome. No I/O."""
