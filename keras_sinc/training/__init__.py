"""Data adapters, masked losses and metrics, and data parallelism."""
