"""What earlier releases pickled still opens, and answers as it did then."""

import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from stored.record import X, Y, answers, going_on

import sparsedsl as sd

STORED = {
    f"{file.name.partition('.')[0]}: {name}": entry
    for file in sorted((Path(__file__).parent / "stored").glob("*.pickle.gz"))
    for name, entry in pickle.loads(gzip.decompress(file.read_bytes())).items()
}


def assert_same(found, expected):
    if isinstance(expected, dict):
        for name in expected.keys() - {"going on"}:
            assert_same(found[name], expected[name])
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    else:
        np.testing.assert_array_equal(found, expected)


def classes_in(stored):
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(kind := super().find_class(module, name))
            return kind

    Reader(io.BytesIO(stored)).load()
    return {kind for kind in found if kind.__module__.startswith("sparsedsl")}


@pytest.mark.parametrize("name", STORED)
def test_it_opens_whole_and_can_be_stored_again(name):
    stored, expected = STORED[name]
    thing = pickle.loads(stored)
    assert expected and repr(pickle.loads(pickle.dumps(thing))) == repr(thing)
    assert_same(answers(thing), expected)


@pytest.mark.parametrize("name", [name for name in STORED if name.endswith("under way")])
def test_learning_goes_on_from_where_it_stood(name):
    """Later releases may take other steps, but must not start again."""
    stored, expected = STORED[name]
    resumed, fresh = pickle.loads(stored), clone(pickle.loads(stored))
    resumed_error, fresh_error = (np.abs(going_on(own) - expected["going on"]).max() for own in (resumed, fresh))
    assert resumed_error < 0.1 * fresh_error


def test_a_result_names_only_classes_that_users_hold():
    things = {name: pickle.loads(stored) for name, (stored, _) in STORED.items()}
    public = {getattr(sd, name) for name in sd.__all__} | set(map(type, things.values()))
    for name, thing in things.items():
        if not isinstance(thing, list | sd.Problem) and getattr(thing, "penalty", None) is None:
            assert classes_in(pickle.dumps(thing)) <= public, name


def test_a_problem_is_stored_as_it_was_written():
    objective = sd.SquaredLoss(X, Y) + 0.1 * sd.Fused()
    problem = sd.Problem(objective, solver="splitting")
    assert problem.solve().plan.solver == pickle.loads(pickle.dumps(problem)).plan.solver == "splitting"
    assert classes_in(pickle.dumps(problem)) == classes_in(pickle.dumps(objective)) | {sd.Problem}


def test_a_sparse_design_is_stored_once():
    matrix = sp.csc_array(np.tile(X, (1, 100)))
    assert len(pickle.dumps(sd.SquaredLoss(matrix, Y))) < 1.2 * len(pickle.dumps(matrix))
