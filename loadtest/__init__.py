"""The traffic generator, the benchmark, the fault suite, and calibration of the estimators."""
