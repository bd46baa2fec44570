"""The Gram score."""
