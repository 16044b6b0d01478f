"""Generates from a decoder, for many requests at once."""
