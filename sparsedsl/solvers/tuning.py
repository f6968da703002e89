"""The constants that choose a method or a working set, or say when to pause or give up. None affects what is proved.

Work is in units of about a nanosecond. A method's own parameters, and guards against rounding, lie beside its code.
"""

# Pauses and stalls

# How often a kernel returns to Python, which sees Ctrl-C, `time_limit` and progress.
STEP_WORK = 2e8
# The same for stochastic steps, in entries.
STOCHASTIC_WORK = STEP_WORK / 10
# A gap or a violation makes progress if it falls to this share of its least.
PROGRESS = 0.9
# The checks without progress after which a method gives way; and where each is a pass on a cluster, or a whole solve.
PATIENCE, COSTLY_PATIENCE = 8, 4
# The same where every step is checked. The compiled loop counts those without a new digit in the gap.
LOOP_PATIENCE = 30
# The further checks for a point that is optimal, but has spurious non-zeros.
MOST_DOUBTS = 3

# Working sets

# Steps are taken on the rows that would move under this share of the penalty. Each adds a row to the Hessian.
NEARLY_KNOWN = 0.97
# The same for holding a column, as in the strong rule. It rises while checks pass, and falls when one fails.
NEARLY_HELD = 0.9
# The same for the runners-up, which are held too where a pass costs `COSTLY_PASS` times one in memory.
POSSIBLY_HELD, COSTLY_PASS = 0.5, 4.0
# Where a pass costs less than this, X has a narrow type, and is small beside float64 copies of its columns.
CHEAP_PASS = 0.5
# A check lets in at least so many columns, and at most `GROWTH` for each of the support's.
LEAST_HELD, GROWTH = 64, 2
# The candidates for a small support, where passes are costly.
MOST_SHORTLISTED = 1000
# Idle columns are dropped once they are this share of those held.
IDLE_SHARE = 0.2
# A batch of points, which one pass checks, ends where lam has fallen to this share, or at so many points or products.
# With a pass for each point, drawn shapes take 1.35 times as long in geometric mean, and up to 7 times.
REACH, WIDEST_BATCH, MOST_BATCH_ENTRIES = 0.6, 16, 4_000_000
# A design of so many entries is held whole, since the Python around a check costs more than reading it.
# Otherwise such designs take up to twice as long.
SMALL_DESIGN = 120_000
# Blocks up to this height join a working set whole, and keep their own Hessian. Taller ones join a row at a time.
SHORT_BLOCK = 32
# The passes that a first-order method is expected to take over a working set, which a Gram matrix must repay.
USUAL_PASSES = 100

# The compiled loop

# 200 MB. Its factor may have half as many.
MOST_HESSIAN_ENTRIES = 5000**2
# The cost of a multiply-add in a product of matrices, where one in a product with a vector costs 1.
MATRIX_PRODUCT_SHARE = 0.3
# For how many points of a path the Hessian of a loss that is not quadratic is expected to serve.
HESSIAN_LIFE = 5
# A pivot below this share of its diagonal entry shows that a Hessian in single precision has too few digits.
LEAST_ROUGH_PIVOT = 1e-4
# Up to so many entries, BLAS runs on one thread: waking others costs more than they gain.
SERIAL_DESIGN = 4_000_000
# Where the loop has no proof it stops on an estimate, at this share of the tolerance, and the certificate decides.
UNPROVEN_STRICTNESS = 0.1
# The most unpenalised entries that the loop projects out of each dual point.
MOST_PROJECTED = 48
# The most linear constraints that the loop takes, each as one more sample.
MOST_CONSTRAINTS = 64
# Constraints need Newton steps, which cost the cube of the support. Past this, FISTA takes a dense answer.
MOST_CONSTRAINED_SUPPORT = 500
# The first curvature of such a sample, over that of all the others together.
CONSTRAINT_RHO = 10.0

# The driver's refiners. Each is tried once the method has cost as much as it would.

# The steps that semismooth Newton and the interior-point method are expected to take.
NEWTON_STEPS, INTERIOR_STEPS = 12, 30
# The least work that a method does before an interior point is tried, however small the model.
LEAST_WORK_BEFORE_INTERIOR = 3e7
# The work up to which the interior-point solver does not try ADMM first.
CHEAP_INTERIOR = 1e10
# The work of a step by dense QR, up to which it takes over from a factor that has lost too many digits.
CHEAP_QR = 5e7
# The samples squared, times the columns, from which it takes working sets. Below, their rounds cost up to 3 times more.
LEAST_SCREENED_INTERIOR = 1e9
# The cube of the design's shorter side, over its entries, from which dual coordinate ascent goes before that solver.
# An SVM on text then takes a twentieth of the time. Below it, ill-conditioned ones would take up to 7 times as long.
COSTLY_FACTOR = 3000
# Its passes grow with how far one sample's dual can move its own prediction, in deviations of the kinks: an SVM's C.
# The second limit is for an elastic net, whose few columns make the dual ill conditioned sooner.
MOST_ASCENT_REACH = 1000, 30
# The unknowns of a Newton step on a face, whose Hessian is dense. Without that step, graphs take 1.6 times as long.
MOST_PIECES = 2000

# Graphs and grids

# Past so many sweeps of a graph's dual, minimum cuts cost less; and past so many edges, a chain's exact prox.
MOST_SWEEPS, LONGEST_SWEPT_CHAIN = 320, 32
# The most covariates that take quasi-Newton steps beside an exact prox.
MOST_COVARIATES = 30
# The most differences of a grid, or a joint graph, that are factorised, where first-order steps could be taken.
MOST_FACTORED_GRID = 20_000
# The steps of a grid's denoising. An interior point costs about twice as much.
MOST_GRID_STEPS = 20_000
# The error that a grid's prox may have in FISTA, over the last step's squared length.
PIXEL_ERROR = 1.0
# Its primal step, times the count of steps that it takes.
PIXEL_TAU = 3.5

# Many outputs, low rank and clusters

# The features of a batch, since each thread holds a Cholesky factor of them all.
WIDEST_BATCH_GRAM = 3000
# An output that needs more gradient steps does better with a solver of its own.
MOST_BATCH_STEPS = 2000
# The cost of the low-rank methods, in proximal steps, after which those take over.
LOW_RANK_BUDGET = 60
# The rows and columns from which decomposing a matrix costs more than alternation.
LEAST_COMPLETED = 80
# Past so many rows and columns for each output, decomposing X costs more than the proximal steps that it saves.
SIDE_PER_OUTPUT = 60
# The unknowns of a Hessian, of which each block of a cluster sends one: 32 MB.
MOST_SENT_UNKNOWNS = 2000
# A Gram matrix of so many rows costs less there than finding out which are needed.
FEW_REMOTE_ROWS = 256
