"""Many small problems that share a design and a penalty, solved side by side."""
