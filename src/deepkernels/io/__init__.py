"""Readers and writers of tables, images and model files."""
