"""Benchmarks of keras-sinc against PyTorch Geometric. See `python -m benchmarks --help`."""
