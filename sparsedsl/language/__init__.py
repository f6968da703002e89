"""Variables, affine expressions, parameters, terms and constraints."""
