"""Altered and made-up pictures."""
