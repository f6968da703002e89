"""The textbook methods. They run only when they are named."""

from .irls import Irls
from .newton import Newton
from .rda import Rda
from .saga import Saga
from .sgd import Sgd
from .subgradient import Subgradient

CLASSICAL = Newton(), Irls(), Subgradient(), Sgd(), Rda(), Saga()
