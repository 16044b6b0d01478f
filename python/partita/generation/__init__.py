"""Runs transformers' `generate` over compiled calls."""
