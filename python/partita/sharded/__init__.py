"""Tensors that rest on several devices."""
