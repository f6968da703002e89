"""Classes that stored pickles look for in another module than today's."""

from .storage import cluster, deferred, design, views

_MOVED = {design: (views.Repeated, views.Scaled, views.SideBySide, views.Subset), cluster: (deferred.OneHot,)}

for module, classes in _MOVED.items():
    vars(module).update({own.__name__: own for own in classes})
