"""An interior-point method, which finishes models on whose kinks Newton steps zigzag."""
