"""Comparing models: on one table by cross-validation, and across many by their ranks."""
