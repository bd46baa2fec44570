"""Measuring normal images by fits that have not seen them, and what is kept of those images."""
