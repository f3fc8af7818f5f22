import itertools

import numpy as np
import pytest
import torch

from tellwhy.fitted.translation.attention import name_heads
from tellwhy.fitted.translation.decoder import Decoder
from tellwhy.fitted.translation.machine import INSERT, SOURCE, VIEW, from_steps, tabulate, to_steps
from tellwhy.fitted.translation.network import Dropout, Shape, Transformer
from tellwhy.fitted.translation.objective import PairInputs, trimmed
from tellwhy.fitted.translation.operations import Op, Translation, interpret, to_program
from tellwhy.fitted.translation.pieces import Pieces
from tellwhy.fitted.translation.rules import Forced, Free
from tellwhy.fitted.translation.search import search

SPELLINGS = ["\n", "\t", " ", " a", " b", "a", "b", "c"]


def untrained(seed=0, operations=True, favour=None):
    torch.manual_seed(seed)
    network = Transformer(Shape(len(SPELLINGS), 7, operations, 16, 1, 2, 2)).eval().requires_grad_(False)
    if favour is not None:
        network.kinds.bias[favour] += 20
    return network


def padded(tables):
    return torch.from_numpy(PairInputs(tables).read(np.arange(len(tables))))


def likelihood(network, source, steps):
    """From one pass over the whole program, with no cache."""
    read, taken = trimmed(padded([tabulate(source, steps)]))
    states = network.decode(taken[..., VIEW], network.encode(read))[0]
    kinds, pieces = network.kinds(states).log_softmax(-1), network.pieces(states).log_softmax(-1)
    return sum(kinds[t, kind] + (pieces[t, piece] if kind == INSERT else 0) for t, (kind, piece) in enumerate(steps))


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("favour", [None, [1], [2, 3], [1, 2, 3], [4], [0]])
def test_even_an_untrained_network_writes_valid_programs(beam, favour):
    decoder = Decoder(untrained(beam, favour=favour), Pieces(SPELLINGS, [(" ", "a"), (" ", "b")], 7), growth=2.0)
    sentences = [["a"], ["abc", "b", "?"], ["c"] * 6]
    for sentence, found in zip(sentences, decoder.translate(sentences, beam), strict=True):
        assert interpret(found.program, len(sentence)) == (found.words, found.links)
        assert " ".join(found.words).split() == found.words
        assert set("".join(found.words)) <= {"a", "b"}
        assert found.cut_short or favour != [4]


@pytest.mark.parametrize("operations", [True, False])
def test_the_cache_and_padding_change_no_score(operations):
    network, sources = untrained(1, operations), [[[3], [4, 7], [3]], [[4]]]
    rules = Free(SPELLINGS[:7], operations, [3, 1] if operations else [1, 1], [12, 12])
    found = search(network, padded([tabulate(source) for source in sources])[..., SOURCE], rules, 4)
    for source, best in zip(sources, found, strict=True):
        assert best.score == pytest.approx(float(likelihood(network, source, best.steps)), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_forced_search_finds_the_likeliest_of_all_alignments(seed):
    network, source, words = untrained(seed), [[3], [4, 7], [4]], ["a", "bab", "a", "b"]
    pieces = {"a": [3], "bab": [4, 5, 6], "b": [4]}
    programs = [to_program(words, sources, 3) for sources in itertools.product(range(3), repeat=4)]
    best = max(programs, key=lambda program: likelihood(network, source, to_steps(program, pieces)))
    rules, read = Forced([[pieces[word] for word in words]], [3]), padded([tabulate(source)])[..., SOURCE]
    narrow = search(network, read, rules, 1)[0]
    assert from_steps(narrow.steps, SPELLINGS) in programs
    rules.settle()
    assert from_steps(search(network, read, rules, len(programs))[0].steps, SPELLINGS) == best


def test_a_reference_with_pieces_that_cannot_be_written_is_still_aligned():
    decoder = Decoder(untrained(), Pieces(SPELLINGS, [], 7), growth=2.0)
    (links,) = decoder.force([["a", "b"]], [["c", "字", "a"]])
    assert [target for _, target in links] == [0, 1, 2]


def test_planted_heads_are_named():
    program = ["x", Op.POP_SRC, Op.POP_SRC, "y", Op.POP_SRC, Op.POP_SRC]
    read = np.array([0, 0, 1, 2, 2, 3])
    weights = np.full((2, 3, 6, 4), 0.25)
    weights[1, 0], weights[0, 2] = np.eye(4)[read], np.eye(4)[np.minimum(read + 1, 3)] * 0.8 + 0.05
    named = name_heads([Translation("abcd", program=program, attention=weights)])
    assert named["follows"] == {"layer": 2, "head": 1, "share": 1.0, "even": 0.25}
    assert (named["looks_ahead"]["layer"], named["looks_ahead"]["head"]) == (1, 3)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.25)(torch.ones(200, 64, 8))
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
