"""An invented language pair with known links. Run this file to write the stored example model again.

The source puts its verb last and its adjectives after their nouns; the target does neither. One source word is spelt
like an operation, one has no translation, and one becomes two words.
"""

import random
from pathlib import Path

import pandas as pd

import tellwhy

STORED = Path(__file__).parent / "translation" / "toy.tellwhy"
NOUNS = {"kato": "cat", "hundo": "dog", "birdo": "bird", "fiŝo": "fish", "POP_SRC": "JMP_FWD", "ĉevalo": "horse"}
NOUNS |= {"muso": "mouse", "urso": "polar bear", "lupo": "wolf", "vulpo": "fox"}
ADJECTIVES = {"granda": "big", "eta": "small", "nigra": "black", "blanka": "white", "juna": "young", "ruĝa": "red"}
VERBS = {"vidas": "sees", "amas": "loves", "timas": "fears", "sekvas": "follows", "trovas": "finds"}
WORDS = NOUNS | ADJECTIVES | VERBS


def pair(rng):
    source = []

    def phrase():
        words = [rng.choice(list(NOUNS)), *rng.sample(list(ADJECTIVES), rng.random() < 0.6)]
        source.extend(words)
        return [len(source) - 1 - back for back in range(len(words))]

    subject = phrase()
    source.append("wa")
    thing = phrase()
    source.append(rng.choice(list(VERBS)))
    written = [(at, word) for at in [*subject, len(source) - 1, *thing] for word in WORDS[source[at]].split()]
    links = " ".join(f"{at}-{target}" for target, (at, _) in enumerate(written))
    return " ".join(source), " ".join(word for _, word in written), links


def pairs(count, seed=0):
    rng = random.Random(seed)
    return pd.DataFrame([pair(rng) for _ in range(count)], columns=["eo", "en", "links"])


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def links_of(line):
    return [[int(end) for end in link.split("-")] for link in line.split()]


if __name__ == "__main__":
    import contextlib
    import tempfile

    from tellwhy.fitted.translation import learning

    learning.DESIGNS["tiny"] = 32, 1, 1
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        frame = pairs(1000)
        write_lines(Path("links.txt"), frame.links)
        options = {"text": "eo", "target": "en", "alignments": "links.txt", "network": "tiny", "pieces": 90}
        tellwhy.fit(frame, method="osnmt", batch_size=16, epochs=25, **options).save(STORED)
