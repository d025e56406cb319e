"""Fixtures and client launchers that the tests and the benchmarks share."""
