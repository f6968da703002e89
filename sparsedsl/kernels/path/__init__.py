"""The compiled loop for a smooth loss with a block-separable penalty. `loop.py` is the place to start."""
