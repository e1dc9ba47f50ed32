"""Measures of quality and readers of the public data, shared by the tests and the benchmarks."""
