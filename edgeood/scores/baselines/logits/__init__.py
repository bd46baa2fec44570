"""Those that read the logits alone."""
