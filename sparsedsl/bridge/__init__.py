"""Reading problems that are written in cvxpy, through its public interface."""
