"""The client of `hosts.py`. After each pass it prints a line of JSON, and waits for a reply."""

import json
import sys
from types import MethodType
from typing import Any

import dask
import dask.array as da
import networkx as nx
import numpy as np
from distributed import Client

import sparsedsl as sd

CLASSES, HEIGHT, LAM, TOL = 1000, 2500, 5e-4, 1e-5


def block(columns: int, block_id: tuple[int, int]) -> np.ndarray:
    """Noise. Ten columns are raised for a hundred classes each, and a hundred for ten each."""
    X, rows = np.random.default_rng(block_id[0]).standard_normal((HEIGHT, columns)), np.arange(HEIGHT)
    y = (block_id[0] * HEIGHT + rows) % CLASSES
    X[rows, y // 100] += 2
    X[rows, 10 + y // 10] += 2
    return X


def tell(**event: Any) -> None:
    print(json.dumps(event), flush=True)
    sys.stdin.readline()


def main(scheduler: str, rows: int, columns: int, workers: int) -> None:
    def get(client: Client, graph: Any, keys: Any, **options: Any) -> Any:
        results = client.get(graph, keys, **options)
        product = getattr(results[0], "sums", {}).get("product") if isinstance(results, list) else None
        tell(kind="other" if product is None else "whole" if len(product) == columns else "window")
        return results

    tree = nx.DiGraph()
    for label in range(CLASSES):
        nx.add_path(tree, ["all", f"order {label // 100}", f"family {label // 10}", label])
    chunks = (HEIGHT,) * (rows // HEIGHT), (columns,)
    X = da.map_blocks(block, columns, chunks=chunks, meta=np.zeros((0, 0)))
    with Client(scheduler) as client, dask.config.set(scheduler=MethodType(get, client)):
        client.wait_for_workers(workers, timeout=120)
        tell(kind="start")
        try:
            loss = sd.MultinomialLoss(X, da.arange(len(X), chunks=HEIGHT) % CLASSES)
            fit = sd.solve(loss + LAM * sd.GroupNorm(tree, axis=1), tol=TOL, progress=False)
        except ConnectionError as error:
            tell(kind="end", status=f"ConnectionError: {error}")
            return
        places = np.flatnonzero(fit.coef)
        answer = {"objective": fit.objective, "gap": fit.gap, "features": len(fit.support)}
        tell(kind="end", status=fit.status, places=places.tolist(), coef=fit.coef.flat[places].tolist(), **answer)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
