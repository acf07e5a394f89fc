"""Ordered predictions, intermediate activations and layer-wise inference."""
