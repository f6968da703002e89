"""The constants that steer the compiled loop. None affects what is proved. Work is in units of about a nanosecond."""

# How often the loop returns to Python, which sees Ctrl-C, `time_limit` and progress.
STEP_WORK = 2e8
# 200 MB. Its factor may have half as many.
MOST_HESSIAN_ENTRIES = 5000**2
# The cost of a multiply-add in a product of matrices, where one in a product with a vector costs 1.
MATRIX_PRODUCT_SHARE = 0.3
# For how many points of a path the Hessian of a loss that is not quadratic is expected to serve.
HESSIAN_LIFE = 5
# The steps without a new digit in the gap, after which a point goes to the driver.
PATIENCE = 30
# Steps are taken on the rows that would move under this share of the penalty. Each adds a row to the Hessian.
NEARLY_KNOWN = 0.97
# The same for holding a column, as in the strong rule. It rises while checks pass, and falls when one fails.
NEARLY_HELD = 0.9
# The same for the runners-up, which are held too where a pass costs `COSTLY_PASS` times one in memory.
POSSIBLY_HELD, COSTLY_PASS = 0.5, 4.0
# A check lets in at least so many columns, and at most `GROWTH` for each of the support's.
LEAST_HELD, GROWTH = 64, 2
# Idle columns are dropped once they are this share of those held.
IDLE_SHARE = 0.2
# A batch of points, which one pass checks, ends where lam has fallen to this share, or at so many points or products.
REACH, WIDEST_BATCH, MOST_BATCH_ENTRIES = 0.6, 16, 4_000_000
# A design of so many entries is held whole, since the Python around a check costs more than reading it.
SMALL_DESIGN = 120_000
# Up to so many entries, BLAS runs on one thread: waking others costs more than they gain.
SERIAL_DESIGN = 4_000_000
# Blocks up to this height join a working set whole, and keep their own Hessian. Taller ones join a row at a time.
SHORT_BLOCK = 32
# Where the loop has no proof it stops on an estimate, at this share of the tolerance, and the certificate decides.
UNPROVEN_STRICTNESS = 0.1
# The most unpenalised entries that the loop projects out of each dual point.
MOST_PROJECTED = 48
# The most linear constraints that the loop takes, each as one more sample.
MOST_CONSTRAINTS = 64
# Constraints need Newton steps, which cost the cube of the support. Past this, FISTA takes a dense answer.
MOST_CONSTRAINED_SUPPORT = 500
# The first curvature of such a sample, over that of all the others together.
CONSTRAINT_STIFFNESS = 10.0
# The work up to which the interior-point solver does not try ADMM first.
CHEAP_INTERIOR = 1e10
# The most differences of a grid, or a joint graph, that are factorised, where first-order steps could be taken.
MOST_FACTORED_GRID = 20_000
# The error that a grid's prox may have in FISTA, over the last step's squared length.
PIXEL_ERROR = 1.0
# Its primal step, times the count of steps that it takes.
PIXEL_TAU = 3.5
