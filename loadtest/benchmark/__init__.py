"""`python -m loadtest.benchmark` times every interface. See docs/internals/benchmarks.md."""


class BenchmarkError(Exception):
    """A run whose figures would mean nothing, such as one answered by fallbacks."""
