"""Text on top of the engine: `partita serve` and `partita generate`. None of it needs PyTorch."""
