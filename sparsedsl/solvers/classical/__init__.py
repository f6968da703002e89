"""The textbook methods. They run only when they are named."""

from .irls import Irls
from .newton import Newton
from .subgradient import Subgradient

CLASSICAL = Newton(), Irls(), Subgradient()
