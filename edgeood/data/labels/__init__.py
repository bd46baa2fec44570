"""Class names and boxes."""
