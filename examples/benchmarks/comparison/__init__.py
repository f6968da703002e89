"""The parts of `peers.py`. Only `ours` imports sparsedsl, so the rest also runs in a peer's environment."""
