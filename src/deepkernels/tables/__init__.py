"""The self-tuning estimators for raw tables."""
