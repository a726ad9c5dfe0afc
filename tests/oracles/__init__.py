"""Slow, plain statements of what the package computes. Tests and benchmarks compare with them."""
