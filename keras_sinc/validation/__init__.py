"""Checks for padding dependence, leakage and incompatible losses."""
