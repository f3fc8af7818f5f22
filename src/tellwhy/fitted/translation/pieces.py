"""Sub-word pieces, shared by both languages, so that rare words can be read and written."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

from tellwhy.core import require

# Words hold no white space, so these two spellings can never be a user's text.
_RESERVED = ["\n", "\t"]
UNKNOWN = 1


def _tokenizer(**model: Any) -> Any:
    library = require("tokenizers", "translation")
    tokenizer = library.Tokenizer(library.models.BPE(**model))
    tokenizer.normalizer = library.normalizers.NFC()
    tokenizer.pre_tokenizer = library.pre_tokenizers.Split(library.Regex(r" ?\w+| ?[^\w ]+"), "isolated")
    return tokenizer


class Pieces:
    """A byte-pair vocabulary. A piece that begins a word starts with a space.

    Id 0 is padding and id 1 an unknown character. The first ``writable`` ids are those seen in the target language.
    """

    def __init__(self, spellings: list[str], merges: Sequence[Sequence[str]], writable: int) -> None:
        self.spellings, self.merges, self.writable = spellings, [tuple(merge) for merge in merges], writable
        ids = {spelling: i for i, spelling in enumerate(spellings)}
        self._tokenizer = _tokenizer(vocab=ids, merges=self.merges, unk_token=spellings[UNKNOWN])

    @classmethod
    def learn(cls, sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]], size: int) -> Self:
        tokenizer = _tokenizer()
        trainers = require("tokenizers", "translation").trainers
        trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, show_progress=False)
        tokenizer.train_from_iterator((" " + " ".join(words) for words in chain(sources, targets)), trainer)
        learnt = json.loads(tokenizer.to_str())["model"]
        written = {piece for word in set(chain(*targets)) for piece in tokenizer.encode(" " + word).tokens}
        spellings = [*_RESERVED, *sorted(learnt["vocab"], key=lambda piece: (piece not in written, piece))]
        # Older tokenizers join the halves of a merge with a space, which a first half may also start with.
        merges = [merge.rsplit(" ", 1) if isinstance(merge, str) else merge for merge in learnt["merges"]]
        return cls(spellings, merges, len(_RESERVED) + len(written))

    def __len__(self) -> int:
        return len(self.spellings)

    def split(self, sentences: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """For each word of each sentence, its pieces."""
        known = {word: self._tokenizer.encode(" " + word).ids for word in set(chain(*sentences))}
        return [[known[word] for word in words] for words in sentences]

    def state(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON."""
        return {"spellings": self.spellings, "merges": self.merges, "writable": self.writable}
