"""Multi30k, German to English: OSNMT beside its plain-text control. And the default aligner against people's links.

python benchmarks/translation.py [aligner] [fit] [val] [test]

With no words it runs aligner, fit and test. The models are kept in benchmarks/work/translation.
"""

import json
import sys

import numpy as np
import pandas as pd
import sacrebleu
from harness import DATA, WORK, show, timed

import tellwhy
from tellwhy.core.intervals import Resampler, figure
from tellwhy.data.tables.decoding import read_lines
from tellwhy.fitted.translation.aligner import align
from tellwhy.fitted.translation.checks import alignment_errors, diagonal
from tellwhy.fitted.translation.links import read_links
from tellwhy.fitted.translation.pairs import Pairs

FILES, HOME = DATA / "parallel", WORK / "translation"
MODELS = {"osnmt": {}, "control": {"plain_text": True}}


def multi30k():
    parts = []
    for split, suffix in (("train", ".gz"), ("val", ""), ("test", "")):
        sides = {side: read_lines(FILES / f"multi30k.{split}.{side}{suffix}", None) for side in ("de", "en")}
        parts.append(pd.DataFrame(sides | {"split": split}))
    return pd.concat(parts, ignore_index=True)


def aligner():
    test, train = (
        Pairs.from_lines(*(FILES / f"hansards.{part}.{side}" for side in ("en", "fr")), None)
        for part in ("test", "train")
    )
    gold = list(read_links(FILES / "hansards.test.gold", test).values())
    found = align(test.sources + train.sources, test.targets + train.targets)[: len(test)]
    by_position = [diagonal(len(a), len(b)) for a, b in zip(test.sources, test.targets, strict=True)]
    resampler = Resampler(np.arange(len(test)))
    aer, control = (figure(alignment_errors(links, gold, resampler)) for links in (found, by_position))
    show("hansards", pairs=len(test) + len(train), aer=aer, diagonal=control)


def fit():
    for name, options in MODELS.items():
        columns = {"text": "de", "target": "en", "split": "split"}
        with timed() as clock:
            model = tellwhy.fit(multi30k(), method="osnmt", checkpoints=HOME / "checkpoints", **columns, **options)
        model.save(HOME / f"{name}.tellwhy")
        show(f"fit {name}", cpu=clock.cpu, peak_mb=clock.peak_mb, parameters=model.info()["parameters"])


def is_valid(record, source_length):
    """Run the operations on a list with markers in it, apart from tellwhy's own interpreter."""
    tape, head, read = [], 0, 0
    for op in record["operations"]:
        markers = [at for at, entry in enumerate(tape) if entry is None]
        if read == source_length:
            return False
        if op == "POP_SRC":
            read += 1
        elif op in ("JMP_FWD", "JMP_BWD"):
            beyond = [at for at in [*markers, len(tape)] if (at > head if op == "JMP_FWD" else at < head)]
            if not beyond:
                return False
            head = beyond[0 if op == "JMP_FWD" else -1]
        else:
            tape.insert(head, None if op == "SET_MARKER" else (op[len("INSERT(") : -1], read))
            head += 1
    written = list(filter(None, tape))
    text, links = " ".join(word for word, _ in written), [[source, at] for at, (_, source) in enumerate(written)]
    return (read, text, links) == (source_length, record["prediction"], record["links"])


def translate(split):
    """Every row of the split, including the few whose source is also a training sentence."""
    rows = multi30k().query("split == @split")
    for name in MODELS:
        model = tellwhy.load(HOME / f"{name}.tellwhy")
        for beam in (1, 4):
            with timed() as clock:
                records = list(model.explain(rows, beam=beam))
            texts = [record["prediction"] for record in records]
            valid = sum(is_valid(record, len(de.split())) for record, de in zip(records, rows.de, strict=True))
            show(
                f"{split} {name}",
                beam=beam,
                bleu=sacrebleu.corpus_bleu(texts, [rows.en.tolist()], force=True).score,
                bleu_as_tokenised=sacrebleu.corpus_bleu(texts, [rows.en.tolist()], tokenize="none", force=True).score,
                valid=valid if name == "osnmt" else None,
                cut_short=sum("cut_short" in record for record in records),
                sentences_per_cpu_second=len(rows) / clock.cpu,
            )


def test():
    translate("test")
    audit = tellwhy.audit(multi30k(), {name: tellwhy.load(HOME / f"{name}.tellwhy") for name in MODELS})
    audit.save(HOME / "audit")
    content = json.loads((HOME / "audit" / "audit.json").read_text())
    for name, entry in content["explanations"].items():
        show(f"audit {name}", rows=content["rows"], **entry)


if __name__ == "__main__":
    steps = {"aligner": aligner, "fit": fit, "val": lambda: translate("val"), "test": test}
    for step in sys.argv[1:] or ("aligner", "fit", "test"):
        steps[step]()
