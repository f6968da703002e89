"""The textbook methods. They run only when they are named."""

from .irls import Irls
from .lars import Lars
from .newton import Newton
from .rda import Rda
from .saga import Saga
from .sgd import Sgd
from .subgradient import Subgradient

CLASSICAL = Newton(), Lars(), Irls(), Subgradient(), Sgd(), Rda(), Saga()
