"""Finding the parts of a network: its kind, logits, head, backbone and taps."""
