"""Testing that a penalty's or a loss's methods agree with each other."""
