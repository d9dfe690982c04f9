"""Input stages for images, shared by the exact kernels and the CKNs."""
