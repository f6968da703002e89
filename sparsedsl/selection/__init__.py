"""Many solves of one model: at several penalty levels, on several folds or outputs, or by several solvers."""
