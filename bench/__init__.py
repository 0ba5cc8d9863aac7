"""Benchmarks against other libraries; README.md describes them."""
