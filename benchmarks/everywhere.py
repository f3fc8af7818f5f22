"""Time and peak memory of every feature, through Python and the command, on a small input and on ten times as much.

python benchmarks/everywhere.py [explain] [overview] [fit] [audit] [formats] [start-up], or a job's name

Each job has a process of its own. Python's time leaves out the imports, and the command's is that of the whole process.
``beside`` is a peer's time for the same work, or else the time that the model itself took. Linux only.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

FOLDER, SCRIPT = WORK.resolve() / "everywhere", Path(__file__).resolve()
MODELS = SCRIPT.with_name("small_models.py")


def repeated(frame, rows):
    return frame.sample(rows, replace=rows > len(frame), random_state=0)


def bank(rows):
    frame = repeated(pd.read_csv(DATA / "tables/bank-additional.csv", sep=";"), rows)
    return frame.assign(duration=frame["duration"] + np.arange(rows) % 7)


def classes(rows):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 20))).add_prefix("x")


def slices(rows):
    frame = repeated(pd.read_csv(DATA / "brain/labels.csv"), rows)
    return frame[["tumour"]].assign(image=[(DATA / "brain" / name).resolve() for name in frame["image"]])


def enlarged(side):
    from PIL import Image

    frame = slices(100)
    for row, path in enumerate(frame["image"]):
        Image.open(path).resize((side, side)).save(f"{side}-{row}.jpg")
    return frame.assign(image=[f"{side}-{row}.jpg" for row in range(len(frame))])


def tweets(rows):
    return repeated(pd.read_csv(DATA / "text/tweets.csv")[["text", "sentiment"]], rows)


def strips(rows):
    frame, signals = repeated(pd.read_csv(DATA / "ecg/labels.csv"), rows), np.load(DATA / "ecg/strips.npz")["x"]
    for row in frame["row"]:
        np.save(f"strip-{row}.npy", signals[row])
    return frame[["ventricular"]].assign(strip=[f"strip-{row}.npy" for row in frame["row"]])


def questions(rows):
    lines = (DATA / "qa/squad.jsonl").read_text().splitlines()
    passages = repeated(pd.Series([json.loads(line)["passage"] for line in lines]), 5 * rows).to_numpy()
    return pd.DataFrame({"context": ["\n\n".join(some) for some in passages.reshape(rows, 5)], "question": "When?"})


def file_of(make, size):
    if not (path := Path(f"{make.__name__}-{size}.csv")).exists():
        make(size).to_csv(path, index=False)
    return path


@cache
def booster():
    """It and a model of texts are fitted once, and kept where ``small_models`` finds them."""
    import joblib
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from xgboost import XGBClassifier

    if not Path("fitted_words.joblib").exists():
        pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
        joblib.dump(pipeline.fit(*tweets(8000).to_numpy().T), "fitted_words.joblib")
    if not Path("fitted_trees.joblib").exists():
        frame = as_categories(bank(4000))
        model = XGBClassifier(enable_categorical=True).fit(frame.drop(columns="y"), frame["y"] == "yes")
        joblib.dump(model, "fitted_trees.joblib")
    return joblib.load("fitted_trees.joblib")


def as_categories(frame):
    whole = bank(4119).select_dtypes(exclude="number")
    return frame.astype({name: pd.CategoricalDtype(sorted(set(whole[name]))) for name in whole})


def tree_shap(path):
    from xgboost import DMatrix

    rows = DMatrix(as_categories(pd.read_csv(path)).drop(columns="y"), enable_categorical=True)
    with timed() as clock:
        booster().get_booster().predict(rows, pred_contribs=True)
    return clock.cpu


def import_shap(path):
    return min(process("-c", "import shap")[0] for _ in range(2))


@dataclass
class Job:
    command: str
    make: object
    size: int
    options: dict
    out: str = "out.jsonl"
    peer: object = None
    sizes: list = field(default_factory=list)

    def __post_init__(self):
        self.sizes = self.sizes or [self.size, 10 * self.size]

    def options_at(self, size):
        return {name: str(value).replace("SIZE", str(size)) for name, value in self.options.items()}


def model(name):
    return {"teacher": f"{MODELS}:{name}"}


KINDS = {
    "table": (bank, {"target": "y"}, "of_tables"),
    "images": (slices, {"image": "image", "target": "tumour"}, "of_images"),
    "text": (tweets, {"text": "text", "target": "sentiment"}, "of_texts"),
    "signals": (strips, {"signal": "strip", "target": "ventricular"}, "of_signals"),
}
ROWS = {"explain": (200, 20, 200, 20), "overview": (400, 50, 200, 100), "fit": (400, 100, 400, 100)}
TREES = {"target": "y", "background": "bank-4000.csv"} | model("fitted_trees")
JOBS = {}
for at, (kind, (make, columns, function)) in enumerate(KINDS.items()):
    unlabelled = {"ignore" if name == "target" else name: value for name, value in columns.items()} | model(function)
    fitted, rows = {"model": f"{kind}-SIZE.tellwhy"}, ROWS["fit"][at]
    JOBS[f"explain {kind}"] = Job("explain", make, ROWS["explain"][at], unlabelled)
    JOBS[f"overview {kind}"] = Job("overview", make, ROWS["overview"][at], unlabelled, "out")
    JOBS[f"fit {kind}"] = Job("fit", make, rows, columns | {"keep": "20%"}, fitted["model"])
    JOBS[f"fit {kind}, then explain"] = Job("explain", make, rows, fitted)
    JOBS[f"audit {kind}"] = Job("audit", make, rows, fitted, "out")
JOBS["explain trees"] = Job("explain", bank, 400, TREES, peer=tree_shap)
JOBS["explain TF-IDF"] = Job("explain", tweets, 200, {"text": "text", "ignore": "sentiment"} | model("fitted_words"))
JOBS["explain answers"] = Job(
    "explain", questions, 20, {"text": "context", "prompt": "{question} {context}"} | model("of_prompts")
)
JOBS["overview trees"] = Job("overview", bank, 400, {"ignore": "y"} | model("fitted_trees"), "out")
JOBS["overview 200 classes"] = Job("overview", classes, 1000, model("of_classes"), "out")
JOBS["overview by pixels"] = Job(
    "overview", enlarged, 0, {"image": "image", "ignore": "tumour"} | model("of_images"), "out", sizes=[224, 2500]
)
for suffix in "csv", "parquet", "npz", "html", "pdf":
    JOBS[f"formats trees {suffix}"] = Job("explain", bank, 400, TREES, f"out.{suffix}")
for kind, out in ("images", "out.html"), ("images", "out"), ("text", "out.html"), ("signals", "out.html"):
    plain = JOBS[f"explain {kind}"]
    JOBS[f"formats {kind} {Path(out).suffix[1:] or 'folder'}"] = Job(
        "explain", plain.make, plain.size, plain.options, out
    )
JOBS["start-up"] = Job("explain", bank, 0, TREES, peer=import_shap, sizes=[1])


def process(*arguments):
    """CPU seconds, peak MB and output."""
    with open("errors.txt", "w+") as errors:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=errors)
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed:\n{Path('errors.txt').read_text()[-2000:]}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output


def prepare(job, size):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    booster(), file_of(bank, 4000)
    path = file_of(job.make, size)
    print(json.dumps({"path": str(path), "peer": job.peer and job.peer(path)}))


def in_python(job, size):
    """``making`` is of the results, and ``saving`` of their file."""
    import tellwhy
    import tellwhy.routes
    from tellwhy.adapters.families import imported

    options = job.options_at(size)
    if "teacher" in options:
        options["teacher"] = imported(options["teacher"], "teacher")
    else:
        import tellwhy.audits.run
    call = getattr(tellwhy, job.command)
    with timed() as making:
        result = call(file_of(job.make, size), **options)
    with timed() as saving:
        result.save(job.out.replace("SIZE", str(size)))
    own = imported(f"{MODELS}:spent", "spent")[0]
    print(json.dumps({"making": making.cpu, "saving": saving.cpu, "beside": own or None}))


def cleared():
    for folder in "out", "cache":
        shutil.rmtree(folder, ignore_errors=True)


def measure(name, job, size):
    prepared = json.loads(process(SCRIPT, "prepare", name, size)[2])
    flags = [word for key, value in job.options_at(size).items() for word in (f"--{key}", value)]
    cleared()
    _, python_mb, output = process(SCRIPT, "in_python", name, size)
    figures = json.loads(output) | {"python_mb": python_mb}
    if job.command not in ("fit", "audit") or size == job.sizes[0]:  # The command adds the same to a longer training.
        cleared()
        out = job.out.replace("SIZE", str(size))
        words = job.command, prepared["path"], *flags, "--out", out
        figures["command"], figures["command_mb"], _ = process("-m", "tellwhy", *words)
    show(name, size=size, **figures | {"beside": prepared["peer"] or figures["beside"]})


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.chdir(FOLDER)
    os.environ["TELLWHY_CACHE"] = str(FOLDER / "cache")
    if sys.argv[1:2] in (["prepare"], ["in_python"]):
        sys.exit(globals()[sys.argv[1]](JOBS[sys.argv[2]], int(sys.argv[3])))
    for name, job in JOBS.items():
        for size in job.sizes if name.startswith(tuple(sys.argv[1:]) or "") else []:
            measure(name, job, size)
