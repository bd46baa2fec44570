"""What every method is made of: features, rows of them, estimates and shared nodes."""
