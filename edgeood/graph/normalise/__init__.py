"""Rewriting anyone's model into the one form that the other passes expect."""
