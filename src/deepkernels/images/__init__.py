"""The ready-made models for images."""
