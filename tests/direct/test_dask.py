"""A pickled Explainer on a real local cluster, as docs/reference/running.md describes it."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier

import tellwhy


@pytest.mark.slow
def test_partitions_give_the_records_that_one_call_does():
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    frames = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 4)).round(2), columns=list("abcd"))
    model = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(
        table, table["a"] + table["b"] * table["c"] > 0
    )
    explainer = tellwhy.Explainer(model, background=table)

    def records(rows, explainer):
        return pd.Series([json.dumps(record | {"row": None}) for record in explainer.explain(rows)], rows.index)

    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
    ):
        parts = frames.from_pandas(table[:30], npartitions=3)
        found = parts.map_partitions(records, dask.delayed(explainer), meta=(None, str)).compute()
    assert found.tolist() == records(table[:30], explainer).tolist()
