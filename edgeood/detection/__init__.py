"""What an object detector needs besides its verdict: its further inputs, and its boxes in the frame's pixels."""
