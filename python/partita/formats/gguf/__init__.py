"""GGUF files: their headers, blocks, configs, tensor names and tokenizers."""
