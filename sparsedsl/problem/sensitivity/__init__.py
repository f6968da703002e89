"""How a fit moves with its data and its parameters, while its zeros, ties and active constraints hold."""
