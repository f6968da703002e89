"""Using a missing extra names it."""

import sys
from importlib import import_module

import dask.array as da
import pytest
from common import X4, Y4

import sparsedsl as sd


@pytest.mark.parametrize(
    ("extra", "missing", "ours", "use"),
    [
        ("pandas", "pandas", None, lambda fit: fit.to_pandas()),
        (
            "formulas",
            "sparsedsl.storage.encoding",
            "storage.model_frame",
            lambda _: sd.SquaredLoss.from_formula("y ~ x", {}),
        ),
        ("plot", "matplotlib", "plot", lambda fit: fit.plot()),
        ("dask", "dask.task_spec", "storage.map_reduce", lambda _: sd.SquaredLoss(da.from_array(X4), Y4)),
        *(
            ("sklearn", "sklearn.utils.validation", name, lambda _, name=name: import_module(f"sparsedsl.{name}"))
            for name in ("sklearn", "coding", "multitask")
        ),
    ],
)
def test_a_missing_extra_is_named(extra, missing, ours, use, monkeypatch):
    fit = sd.solve(sd.SquaredLoss(X4, Y4) + 0.5 * sd.L1())
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, f"sparsedsl.{ours}", raising=False)
    with pytest.raises(ImportError, match=f"Install sparsedsl's `{extra}` extra"):
        use(fit)
