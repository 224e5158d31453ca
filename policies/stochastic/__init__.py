"""Policies for rewards that are drawn from a fixed distribution for each arm.

The papers that the policies cite are listed in full in docs/reference/policies.md.
"""
