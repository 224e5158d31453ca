"""A worker's copy of each experiment's state, kept in step with Redis."""
