"""Implementation of the commands `train`, `predict` and `compare`."""
