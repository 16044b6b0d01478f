"""Captures a decoder of transformers over one packed row of tokens."""
