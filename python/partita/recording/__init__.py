"""Captures a call by running its own Python on stand-ins; see docs/capture.md."""
