"""The solvers, and the certificate that they share."""
