"""Image files, folders and arrays in, pixels out."""
