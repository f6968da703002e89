"""The Python around the compiled loop of `kernels/path`: its arguments, its working set and the checks outside that."""
