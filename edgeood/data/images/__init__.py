"""Decoding still images."""
