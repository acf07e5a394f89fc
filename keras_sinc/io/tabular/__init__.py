"""Conversion of CSV files and data frames to graphs."""
