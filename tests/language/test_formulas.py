"""Losses from formulas, against the same columns encoded by hand."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from common import close
from matplotlib.figure import Figure
from scipy.interpolate import BSpline
from tables import dummies, patients

import sparsedsl as sd

LAM = sd.Parameter("lam")
TABLE = patients()
FORMULA = "y ~ age + I(dose**2) + site + C(ward)"
BY_HAND = dummies(
    TABLE.assign(dose=TABLE["dose"] ** 2, ward=TABLE["ward"].astype(str)), ["age", "dose", "site", "ward"]
)


def lasso(loss):
    return sd.solve(loss + 0.03 * sd.L1(), tol=1e-11)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.set_axis([f"case {i % 7}" for i in table.index]),
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype({"dose": np.int8, "site": object, "age": object}),
        lambda table: table.assign(age=table["age"].map(Decimal), ward=table["ward"].astype("category")),
        lambda table: table.assign(site=pd.Categorical(table["site"], ["west", "south", "north", "east"])),
        lambda table: table.assign(unused=np.nan).iloc[:, ::-1],
        lambda table: table.to_dict("list"),
        lambda table: pl.from_pandas(table).with_columns(pl.col("site").cast(pl.Categorical)),
        lambda table: pl.from_pandas(table).with_columns(pl.col("site").cast(pl.Enum(["west", "north", "east"]))),
        lambda table: pa.Table.from_pandas(table.astype({"site": "category"})),
    ],
)
def test_any_table_gives_the_hand_encoded_fit(convert):
    expected = lasso(sd.SquaredLoss(BY_HAND, TABLE["y"], standardize=True))
    fit = lasso(sd.SquaredLoss.from_formula(FORMULA, convert(TABLE)))
    assert fit.objective == pytest.approx(expected.objective) and fit.coef.shape == (9,)
    close(fit.predict(TABLE), expected.predict(BY_HAND), 1e-4)
    close(pickle.loads(pickle.dumps(fit)).predict(convert(TABLE[:2])), expected.predict(BY_HAND[:2]), 1e-4)


def test_a_spline_keeps_its_knots_and_plots_as_its_curve():
    fit = sd.solve(sd.SquaredLoss.from_formula("y ~ bs(age, df=k) + site", TABLE, context={"k": 4}), tol=1e-12)
    age = TABLE["age"]
    knots = np.r_[[age.min()] * 4, age.median(), [age.max()] * 4]
    line = pickle.loads(pickle.dumps(fit)).plot(Figure().subplots(), term="age").lines[-1]
    close(line.get_ydata(), BSpline(knots, np.r_[0, fit.coef[:4]], 3)(line.get_xdata()), 1e-10)
    basis = np.c_[BSpline.design_matrix(age, knots, 3).toarray(), dummies(TABLE, ["site"])]
    close(fit.predict(TABLE[:3]), (basis @ np.linalg.lstsq(basis, TABLE["y"])[0])[:3], 1e-4)
    ax = fit.plot(Figure().subplots(), term="site")
    assert [own.get_text() for own in ax.get_xticklabels()] == ["east", "north", "west"]
    close(ax.lines[-1].get_ydata(), fit.coef[4:])


def test_a_curve_for_each_level():
    fit = lasso(sd.SquaredLoss.from_formula("y ~ age:diet", TABLE))
    lines = fit.plot(Figure().subplots(), term="age:diet").lines[1:]
    close([line.get_ydata() / line.get_xdata() for line in lines], np.repeat(fit.coef[:, None], 200, axis=1))


def test_terms_dots_and_intercepts():
    table = TABLE[["y", "age", "site", "years"]].rename(columns={"age": "age: years", "site": "scale"})
    loss = sd.SquaredLoss.from_formula("y ~ . + `age: years`:scale - 1", table, sample_weight="years")
    assert loss.intercept is None and {term: len(own) for term, own in loss.terms.items()} == {
        "`age: years`": 1,
        "scale": 3,
        "`age: years`:scale": 3,
    }
    groups = sd.hierarchy_groups(loss.terms)
    assert sorted(groups["`age: years`:scale"]) == sorted(name for own in loss.terms.values() for name in own)
    fit = lasso(loss)
    close(fit[loss.coef[loss.terms["scale"]]], fit.coef[1:4])
    close(fit.predict(table), fit[loss.linear_predictor])


def test_options_are_read_from_new_tables_too():
    fit = lasso(sd.PoissonLoss.from_formula("visits ~ age + site", TABLE, offset="log(years)"))
    X, offset = dummies(TABLE, ["age", "site"]), np.log(TABLE["years"])
    expected = lasso(sd.PoissonLoss(X, TABLE["visits"], offset=offset, standardize=True)).predict(X, offset)
    close(pickle.loads(pickle.dumps(fit)).predict(TABLE.assign(years=2 * TABLE["years"])), 2 * expected, 1e-3)
    close(fit.predict(TABLE.drop(columns="years"), offset=0), expected / TABLE["years"], 1e-3)

    cox = lasso(sd.CoxLoss.from_formula("years + I(visits > 1) ~ age + site", TABLE, strata=["diet", "ward"]))
    labels = TABLE["diet"] + TABLE["ward"].astype(str)
    plain = lasso(sd.CoxLoss(X, TABLE["years"], TABLE["visits"] > 1, strata=labels, standardize=True))
    close(cox.survival(TABLE[:5], [1.5, 2.5]), plain.survival(X[:5], [1.5, 2.5], labels[:5]), 1e-4)


def test_the_left_side_may_be_labels_several_columns_or_nothing():
    order = pd.Categorical(TABLE["site"], ["west", "east", "north"], ordered=True)
    assert list(sd.OrdinalLoss.from_formula("site ~ age", TABLE.assign(site=order)).classes) == list(order.categories)
    assert list(sd.MultinomialLoss.from_formula("C(ward) ~ age", pl.from_pandas(TABLE)).classes) == [1, 2, 3, 4]
    both = sd.solve(sd.SquaredLoss.from_formula("y + log(years) ~ age", TABLE), tol=1e-12).to_pandas()
    assert both.loc["age", "log(years)"] == pytest.approx(np.polyfit(TABLE["age"], np.log(TABLE["years"]), 1)[0])
    close(sd.PrecisionLoss.from_formula("~ age + y", TABLE).covariance, np.cov(TABLE[["age", "y"]].T, bias=True))


@pytest.mark.parametrize("first, later", [(bool, int), (int, bool), (float, int)])
def test_flags_and_their_numbers_are_the_same_levels(first, later):
    flags = TABLE["site"] == "east"
    fit = sd.solve(sd.SquaredLoss.from_formula("y ~ C(east)", TABLE.assign(east=flags.astype(first))), tol=1e-12)
    close(fit.predict({"east": np.array([0, 1], later)}), TABLE["y"].groupby(flags).mean(), 1e-5)


def test_unsigned_integers_do_not_wrap():
    table = pd.DataFrame({"x": np.arange(4, dtype=np.uint64) << np.uint64(62), "y": np.arange(4.0)})
    close(sd.solve(sd.SquaredLoss.from_formula("y ~ I(x / 2**62)", table), tol=1e-12).coef, [1.0], 1e-6)


def test_huge_whole_numbers_stay_different_levels():
    table = pd.DataFrame({"id": [1e19, 2e19, 3e19] * 2, "y": [1.0, 2, 4] * 2})
    close(sd.solve(sd.SquaredLoss.from_formula("y ~ C(id)", table), tol=1e-12).predict(table), table["y"])


def test_expressions_mean_what_they_do_on_real_numbers():
    table = pd.DataFrame({0: TABLE["y"], "C": 10**6 * TABLE["dose"], "ward": TABLE["ward"], "site": TABLE["site"]})
    formula = "log(exp(`0`)) ~ I(big**3) + C(site, contr.treatment('west')) + maths.sqrt(ward)"
    fit = pickle.loads(
        pickle.dumps(
            sd.solve(
                sd.SquaredLoss.from_formula(formula, table.assign(big=table["C"]), context={"maths": np}), tol=1e-12
            )
        )
    )
    basis = np.c_[TABLE["dose"] ** 3 / 1e6, dummies(TABLE, ["site"]), np.sqrt(TABLE["ward"])]
    row = {"big": table["C"][0], "site": TABLE["site"][0], "ward": TABLE["ward"][0]}
    close(fit.predict(row), basis[0] @ np.linalg.lstsq(basis, TABLE["y"])[0], 1e-5)
    assert list(sd.OrdinalLoss.from_formula("C(ward, levels=[4, 3, 2, 1]) ~ age", TABLE).classes) == [4, 3, 2, 1]


def test_fusing_standardised_levels_is_warned_of():
    loss = sd.SquaredLoss.from_formula("y ~ age + C(ward)", TABLE)
    with pytest.warns(UserWarning, match="standardize=False"):
        sd.Problem(loss + sd.Fused(x=loss.coef[loss.terms["C(ward)"]]))


def test_many_levels_stay_sparse():
    table = patients(3000).assign(town=np.arange(3000) % 600)
    loss = sd.SquaredLoss.from_formula("y ~ age + C(town)", table)
    assert "sparse 3,000 x 601" in str(sd.explain(loss + sd.GroupNorm(loss.terms, orthonormalize=True)))
    with pytest.raises(sd.ModelError, match=r"360,000 columns.*term_columns"):
        sd.SquaredLoss.from_formula("y ~ C(town):C(town + 1)", table)


def test_intervals_are_for_contrasts_that_the_data_determine():
    table = patients(600)
    loss = sd.SquaredLoss.from_formula("y ~ site * diet", table)
    result = sd.infer(loss + 0.01 * sd.LatentGroupNorm(sd.hierarchy_groups(loss.terms), weights="sqrt_size"))
    found = result.to_pandas()
    cells = found["estimate"][loss.terms["site:diet"]].to_numpy().reshape(2, 3)
    assert cells[0, 0] - cells[1, 0] - cells[0, 1] + cells[1, 1] == pytest.approx(1, abs=0.5)
    variances = dummies(table.assign(cell=table["diet"] + table["site"]), ["cell"]).var().to_numpy().reshape(2, 3)
    close(np.r_[(variances * cells).sum(axis=0), (variances * cells).sum(axis=1)], 0, 1e-7)
    for seed in range(4):
        mixed = sd.SquaredLoss.from_formula("y ~ age * site", table)
        assert np.isfinite(
            sd.infer(mixed + 0.01 * sd.GroupNorm(mixed.terms, orthonormalize=True), seed=seed).lower
        ).any()
    assert found.loc["site[east]", "lower"] > 0 > found.loc["site[north]", "upper"]


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ agee", {}, "no column 'agee'. Did you mean 'age'"),
        ("y ~ log(agee)", {}, "no column 'agee'"),
        ("z ~ age", {}, "no column 'z'"),
        ("y ~ log(ward - 1)", {}, r"log\(ward - 1\) is -inf"),
        ("y ~ age + offset(years)", {}, "offset="),
        ("y ~ age", {"offset": "yearz"}, "no column 'yearz'"),
        ("y ~ age + site", {"unpenalized": ["cite"]}, "no term or column"),
        ("y ~ age | site", {}, "several parts"),
        ("y ~ (age", {}, "cannot be evaluated"),
        ("~ age", {}, "y ~ a"),
        ("y ~ 1", {}, "no term"),
        ("y ~ I(age - age.mean())", {}, "new rows could not"),
        ("y ~ I(age > np.median(age))", {}, "new rows could not"),
        ("y ~ age", {"offset": "years / years.max()"}, "new rows could not"),
        ("visits / years ~ age", {}, r"inside I\("),
        ("(y - age) ~ site", {}, r"inside I\("),
        ("y + 1 ~ age", {}, r"inside I\("),
        ("y ~ np.where(age > 40, 'old', 'young')", {}, r"inside C\("),
        ("y ~ holed", {}, "'holed' has a missing value in row 3"),
    ],
)
def test_a_bad_formula(formula, options, message):
    with pytest.raises(sd.ModelError, match=message):
        sd.SquaredLoss.from_formula(formula, TABLE.assign(holed=TABLE["site"].where(TABLE.index != 3)), **options)


@pytest.mark.parametrize(
    "column, value",
    [("site", "south"), ("site", None), ("ward", 9), ("age", 99.0), ("dose", 0), ("years", "two"), ("years", np.inf)],
)
def test_a_bad_new_row_names_its_column(column, value):
    fit = lasso(sd.SquaredLoss.from_formula("y ~ bs(age, df=4) + cr(dose, df=3) + site + C(ward) + years", TABLE))
    with pytest.raises(sd.ModelError, match=column):
        fit.predict(TABLE[:1].assign(**{column: [value]}))
    with pytest.raises(sd.ModelError, match=f"no column '{column}'"):
        fit.predict(TABLE.drop(columns=column))
