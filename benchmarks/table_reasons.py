"""Reasons for tree models on tables: their speed beside TreeSHAP, and their quality as checked on the model itself.

python benchmarks/table_reasons.py [attributions] [records] [one_row] [quality] [anchors] [stability] [wide] [million]
                                   [backgrounds] [cores]

Names of tables or models among the arguments, such as `adult` or `lightgbm`, limit the run to those. VALIDATE=1 uses
validation rows in place of test rows. Everything but `cores` runs on one thread, and is timed in CPU seconds. `cores`
needs an idle machine. `anchors` needs anchor-exp, and `attributions` also times woodelf_explainer where that is
installed. Fitted models are kept in benchmarks/work.
"""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "TQDM_DISABLE"], "1")

import itertools
import logging
import pickle
import subprocess
import sys
import warnings
from functools import cache, cached_property
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

import tellwhy

SPLIT = "val" if os.environ.get("VALIDATE") else "test"
TARGETS = {"credit": "default", "adult": "income", "covertype": "Cover_Type", "housing": "median_house_value"}
MODELS = "xgboost", "lightgbm", "catboost", "forest", "pipeline"
TRAINING_ROWS = 20_000
PEER_SECONDS = 1
"""TreeSHAP is timed on as many of the rows as take it about this long."""


@cache
def table(name):
    """Rows to fit on, their target, and rows to explain. Text columns are categorical."""
    frame = pd.read_csv(DATA / "tables" / f"{name}.csv.gz").sample(frac=1, random_state=0)
    split = frame.pop("split") if "split" in frame else np.where(np.arange(len(frame)) < 3000, "test", "train")
    y = frame.pop(TARGETS[name]).to_numpy()
    y = y if name == "housing" else pd.factorize(y, sort=True)[0]
    texts = [column for column in frame if frame[column].dtype.kind == "O"]
    frame = frame.assign(**{column: frame[column].fillna("?").astype("category") for column in texts})
    train = np.flatnonzero(split == "train")
    rows = frame[split == "test"] if SPLIT == "test" else frame.iloc[train[-3000:]]
    train = train[:-3000][:TRAINING_ROWS]
    return frame.iloc[train], y[train], rows[:20_000]


def coded(frame):
    return frame.assign(**{column: frame[column].cat.codes for column in frame.select_dtypes("category")})


def fitted(kind, x, y, values):
    import catboost
    import lightgbm
    import xgboost
    from sklearn import compose, ensemble, pipeline, preprocessing

    texts, task = list(x.select_dtypes("category")), "Regressor" if values else "Classifier"
    if kind == "lightgbm":
        return getattr(lightgbm, f"LGBM{task}")(n_estimators=500, learning_rate=0.03, n_jobs=1, verbose=-1).fit(x, y)
    if kind == "catboost":
        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        return getattr(catboost, f"CatBoost{task}")(500, one_hot_max_size=64, cat_features=texts, **options).fit(x, y)
    if kind == "forest":
        return getattr(ensemble, f"RandomForest{task}")(random_state=0).fit(x, y)
    boosted = getattr(xgboost, f"XGB{task}")(n_jobs=1, enable_categorical=kind == "xgboost")
    if kind == "xgboost":
        return boosted.fit(x, y)
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    texts = texts or ["SEX", "EDUCATION", "MARRIAGE"]
    steps = compose.make_column_transformer((one_hot, texts), remainder=preprocessing.StandardScaler())
    return pipeline.make_pipeline(steps, boosted).fit(x, y)


class Case:
    """One model on one table. Half of its training rows are the background, and the ``others`` are for checks."""

    def __init__(self, name, kind):
        x, y, self.everyone = table(name)
        if kind == "forest":
            x, self.everyone = coded(x), coded(self.everyone)
        self.name, self.kind, self.values = f"{name}, {kind}", kind, name == "housing"
        if not (path := WORK / f"tables/{name}-{kind}.pickle").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(fitted(kind, x, y, self.values)))
        self.model, self.background, self.others = pickle.loads(path.read_bytes()), x[::2], x[1::2]

    def predict(self, rows):
        return np.ravel(self.model.predict(rows, **{"thread_count": 1} if self.kind == "catboost" else {}))

    @cached_property
    def rows(self):
        """Those that do not get the commonest decision. For a model of values, all."""
        if self.values:
            return self.everyone
        decided = self.predict(self.everyone)
        return self.everyone[decided != np.bincount(decided).argmax()]

    @cached_property
    def explainer(self):
        with timed() as clock:
            explainer = tellwhy.Explainer(self.model, self.background)
            explainer.explain(self.background[:1])
        self.set_up = clock.cpu
        return explainer

    @cached_property
    def treeshap(self):
        """The library's own TreeSHAP as a function of a DataFrame. scikit-learn has none, so there it is shap's."""
        import catboost
        import shap
        import xgboost

        model, texts = self.model, list(self.background.select_dtypes("category"))
        if self.kind == "forest":
            peer = shap.TreeExplainer(model)
            return lambda rows: peer.shap_values(rows, check_additivity=False)
        return {
            "xgboost": lambda rows: model.get_booster().predict(
                xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True
            ),
            "pipeline": lambda rows: (
                model[-1].get_booster().predict(xgboost.DMatrix(model[0].transform(rows)), pred_contribs=True)
            ),
            "lightgbm": lambda rows: model.predict(rows, pred_contrib=True),
            "catboost": lambda rows: model.get_feature_importance(
                catboost.Pool(rows, cat_features=texts), type="ShapValues", thread_count=1
            ),
        }[self.kind]

    def treeshap_speed(self, rows):
        """CatBoost's gets much quicker on more rows, so it is given them all."""
        self.treeshap(rows[:1])
        first = speed(self.treeshap, rows if self.kind == "catboost" else rows[:2])
        return first if self.kind == "catboost" else speed(self.treeshap, rows[: max(2, int(first * PEER_SECONDS))])

    def still_holds(self, record, inputs):
        answers = self.predict(inputs)
        if not self.values:
            return np.mean(answers == record["prediction"])
        low, high = record["bounds"]
        return np.mean((answers >= (-np.inf if low is None else low)) & (answers <= (np.inf if high is None else high)))

    def trials(self, row, conditions, draws=1000):
        """Inputs in which each of these columns is drawn from the other rows that meet its condition, if any do."""
        rng = np.random.default_rng(1)
        inputs = self.others.iloc[rng.integers(len(self.others), size=draws)].copy()
        for name, met in conditions.items():
            pool = self.others[name][met] if np.any(met) else row[name]
            inputs[name] = pool.array.take(rng.integers(len(pool), size=draws))
        return inputs

    def conditions(self, record):
        """For each column of a record's rule, which of the other rows meet it."""
        found = {}
        for entry in record["evidence"]:
            column = self.others[entry["unit"]]
            if "range" in entry:
                low, high = entry["range"]
                met = column.between(-np.inf if low is None else low, np.inf if high is None else high)
            else:
                met = column.isin(entry["values"]) | (column.isna() & (None in entry["values"]))
            found[entry["unit"]] = met.to_numpy()
        return found


def cases(names=tuple(TARGETS), kinds=MODELS):
    chosen = (
        [one for one in some if one in sys.argv or set(every).isdisjoint(sys.argv)]
        for some, every in ((names, TARGETS), (kinds, MODELS))
    )
    return itertools.starmap(Case, itertools.product(*chosen))


def speed(work, rows):
    with timed() as clock:
        work(rows)
    return len(rows) / clock.cpu


def coverage(conditions):
    return np.mean(np.all(list(conditions.values()), 0))


def attributions():
    for case in cases():
        rows = case.everyone[: 100 if case.kind == "forest" else 2000]
        if case.kind == "pipeline":  # The first row with a category that the background lacks costs a moment, once.
            case.explainer.attributions(pd.concat([case.others, case.everyone[2000:]]))
        ours, theirs = speed(case.explainer.attributions, rows), case.treeshap_speed(rows)
        show(case.name, rows_a_second=[ours, theirs], ratio=ours / theirs, set_up=case.set_up)
    for case in cases(["credit"], ["xgboost"]):
        beside_interventional_peers(case)


def beside_interventional_peers(case):
    import shap

    background, rows = case.background[:100], case.everyone[:2000]
    peer = shap.TreeExplainer(case.model, background, feature_perturbation="interventional")
    ours = tellwhy.Explainer(case.model, background).attributions(rows[:50]).to_numpy()
    show(f"{case.name}: largest difference from shap", times_1e6=1e6 * abs(ours - peer.shap_values(rows[:50])).max())
    try:
        from woodelf import WoodelfExplainer
    except ImportError:
        return
    background = case.background[:4000]
    theirs = speed(lambda rows: WoodelfExplainer(case.model, background).shap_values(rows), rows)
    ours = speed(lambda rows: tellwhy.Explainer(case.model, background).attributions(rows), rows)
    show(f"{case.name}: ours and Woodelf's, with set-up", rows_a_second=[ours, theirs], ratio=ours / theirs)


def records():
    for case in cases():
        rows, explainer = case.rows[: 50 if case.kind == "forest" else 400], case.explainer
        ours, theirs = (
            speed(lambda rows, explainer=explainer: list(explainer.explain(rows)), rows),
            case.treeshap_speed(rows),
        )
        show(case.name, rows=len(rows), rows_a_second=[ours, theirs], ratio=ours / theirs, set_up=case.set_up)


def one_row():
    for case in cases():
        rows = [case.rows[at : at + 1] for at in range(3 if case.kind in ("forest", "catboost") else 15)]
        ours, theirs = (
            1000 / np.median([speed(work, row) for row in rows])
            for work in (lambda row, explainer=case.explainer: explainer.explain(row)[0], case.treeshap)
        )
        show(case.name, milliseconds=[ours, theirs], ratio=ours / theirs)


def quality():
    """This also runs on a tellwhy that has no rules, and then gives only the figures of the evidence."""
    for case in cases():
        rows, figures = case.rows[: int(os.environ.get("ROWS", 15 if case.kind == "forest" else 50))], []
        for at, record in enumerate(tellwhy.explain(rows, case.model, background=case.background)):
            row, kept = rows[at : at + 1], [entry["unit"] for entry in record["evidence"]]
            one = {"columns": len(kept), "held": record["held"], "printed": record["holds"]}
            if "bounds" in record or not case.values:
                one["holds"] = case.still_holds(record, case.trials(row, dict.fromkeys(kept, False)))
            if "rule" in record:
                conditions = case.conditions(record)
                holds, printed = case.still_holds(record, case.trials(row, conditions)), record["rule"]["holds"]
                one |= {"rule": holds, "rule_printed": printed, "rule_error": abs(holds - printed)}
                one["coverage"] = coverage(conditions)
            figures.append(one)
        show(case.name, **pd.DataFrame(figures).mean())


def anchors():
    """Both kinds of rule are checked alike. Then ours is found again, with Anchors' true precision as its goal."""
    from anchor.anchor_tabular import AnchorTabularExplainer

    class Peer(AnchorTabularExplainer):
        def add_names_to_exp(self, row, anchor, tests):
            """Keep each condition's column, comparison and bin, which it would give only as text."""
            anchor["tests"] = [tests[at] for at in anchor["feature"]]

    for case in cases(["credit", "adult"], ["xgboost"]):
        types, others = case.background.dtypes, coded(case.others).to_numpy(float)
        rows = case.rows[: 10 if "credit" in case.name else 20]  # Anchors takes far longer on Credit.
        levels = {at: list(kind.categories) for at, kind in enumerate(types) if kind == "category"}
        peer = Peer(["0", "1"], list(rows), coded(case.background).to_numpy(float), levels)
        bins, theirs = peer.disc.discretize(others), []
        np.random.seed(0)
        with timed() as clock:
            for at, row in enumerate(coded(rows).to_numpy(float)):
                conditions = {}
                for column, kind, value in peer.explain_instance(row, case.model.predict).exp_map["tests"]:
                    met = {"eq": np.equal, "leq": np.less_equal, "geq": np.greater}[kind](bins[:, column], value)
                    conditions[rows.columns[column]] = conditions.get(rows.columns[column], True) & met
                theirs.append(rule_figures(case, rows[at : at + 1], {"prediction": 1}, conditions))
        theirs = pd.DataFrame(theirs).mean()
        show(f"{case.name}: Anchors", **theirs, seconds_a_row=clock.cpu / len(rows))
        for goal in 0.95, round(theirs["holds"], 2):
            found = enumerate(case.explainer.explain(rows, holds=goal))
            ours = [rule_figures(case, rows[at : at + 1], one, case.conditions(one)) for at, one in found]
            show(f"  ours, with a goal of {goal}", **pd.DataFrame(ours).mean())


def rule_figures(case, row, record, conditions):
    holds = case.still_holds(record, case.trials(row, conditions))
    return {"holds": holds, "coverage": coverage(conditions), "columns": len(conditions)}


def stability():
    """The second background has none of the first one's rows, and another seed."""
    for case in cases(kinds=["xgboost"]):
        rows = case.rows[:200]
        both = case.explainer.explain(rows), tellwhy.Explainer(case.model, case.others, seed=1).explain(rows)
        first, second = ([[entry["unit"] for entry in one["evidence"][:1]] for one in found] for found in both)
        show(case.name, same_first_reason=np.mean([one == other for one, other in zip(first, second, strict=True)]))


def backgrounds():
    """A deep forest's attributions take time in proportion to the background. What does a smaller one give up?"""
    for case in cases(kinds=["forest"]):
        rows, found = case.everyone[:100], {}
        theirs = case.treeshap_speed(rows)
        for size in 4000, 1000, 250:
            explainer = tellwhy.Explainer(case.model, case.background[:size])
            with timed() as clock:
                found[size] = explainer.attributions(rows).abs().idxmax(axis=1)
            ratio = len(rows) / clock.cpu / theirs
            show(f"{case.name}, {size} rows", ratio=ratio, same_strongest=(found[size] == found[4000]).mean())


def cores():
    for case in cases(kinds=["xgboost"]):
        rows, speeds = case.everyone[:2000], []
        case.explainer.explain(rows)
        for threads in 1, os.cpu_count():
            with mock.patch("numba.config.NUMBA_NUM_THREADS", threads), timed() as clock:
                case.explainer.explain(rows)
            speeds.append(len(rows) / clock.wall)
        show(f"{case.name}: one core, and {os.cpu_count()}", rows_a_second=speeds, ratio=speeds[1] / speeds[0])


def alone(*arguments):
    """In a process of its own, so that the peak memory is that of this work only."""
    subprocess.run([sys.executable, __file__, "alone", *map(str, arguments)], check=True)


def peak_mb():
    """The figure in ``timed`` would include the peak of the process that started this one."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def wide():
    for columns in 20, 200, 2000:
        alone("wide_table", columns)


def wide_table(columns):
    """Twenty columns decide, and the rest are noise."""
    import xgboost

    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.standard_normal((5000, int(columns)), np.float32)).add_prefix("x")
    y = x.iloc[:, :20] @ (3 / np.arange(1, 21)) + x["x0"] * x["x1"] + rng.normal(size=len(x)) > 2
    model = xgboost.XGBClassifier(n_jobs=1, max_bin=32).fit(x[:4000], y[:4000])
    with timed() as set_up:
        explainer = tellwhy.Explainer(model, x[:4000])
        explainer.explain(x[:1])
    with timed() as clock:
        found = list(explainer.explain(x[4000:4300]))
    figures = {"rows_a_second": len(found) / clock.cpu, "set_up": set_up.cpu, "peak_mb": peak_mb()}
    with timed() as clock:
        explainer.explain(x[4000:4002], change=True)
    show(f"{columns} columns", **figures, peak_mb_with_change=peak_mb())


def million():
    """Attributions for a million rows, and records for fewer. ROWS=1000000 takes about half an hour."""
    rows = table("adult")[2]
    runs = (5000, "records"), (int(os.environ.get("ROWS", 50_000)), "records"), (1_000_000, "attributions")
    for count, work in runs:
        rows.sample(count, replace=True, random_state=0).to_csv(path := WORK / "tables/long.csv", index=False)
        alone("long_file", path, work)
        path.unlink()


def long_file(path, work):
    explainer = Case("adult", "xgboost").explainer
    with timed() as clock:
        count = sum(
            map(len, explainer.explain_in_pieces(path) if work == "records" else [explainer.attributions(path)])
        )
    show(f"{work} for {count:,} rows from a file", rows_a_second=count / clock.cpu, peak_mb=peak_mb())


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    sections = "attributions", "records", "one_row", "quality", "anchors", "stability", "wide", "million"
    sections += "backgrounds", "cores"
    if sys.argv[1:2] == ["alone"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        for section in [one for one in sections if one in sys.argv] or sections:
            print(f"# {section}", flush=True)
            globals()[section]()
