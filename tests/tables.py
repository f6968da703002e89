"""A simulated table with factors, for the tests of formulas and of groups."""

import numpy as np
import pandas as pd


def patients(n=150, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n),
            "dose": rng.integers(1, 100, n),
            "site": rng.choice(["north", "east", "west"], n, p=[0.5, 0.3, 0.2]),
            "diet": rng.choice(["fish", "meat"], n),
            "ward": rng.integers(1, 5, n),
            "years": rng.uniform(1, 3, n),
        }
    )
    z = np.sin(table["age"] / 12) + (table["site"] == "east") * (1 + (table["diet"] == "fish"))
    return table.assign(y=z + 0.5 * rng.standard_normal(n), visits=rng.poisson(table["years"] * np.exp(z / 2)))


def dummies(table, columns, **options):
    return pd.get_dummies(table[columns], prefix_sep="=", dtype=float, **options)
