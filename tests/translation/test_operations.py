import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.fitted.translation.machine import INSERT, Machine, from_steps, to_steps
from tellwhy.fitted.translation.operations import Op, interpret, one_source_each, spell, to_program
from tellwhy.fitted.translation.pieces import UNKNOWN, Pieces

POP, MARK, FWD, BWD = Op
quick = settings(derandomize=True, deadline=None, max_examples=60)
WORDS = st.text("ab_▁é,.()1", min_size=1, max_size=5) | st.sampled_from([op.name for op in Op])


@st.composite
def aligned(draw):
    length = draw(st.integers(1, 12))
    words = draw(st.lists(WORDS, max_size=14))
    return words, [draw(st.integers(0, length - 1)) for _ in words], length


def test_worked_examples():
    assert to_program(["I", "have", "not", "read", "the", "book"], [0, 1, 4, 5, 2, 3], 6) == [
        *("I", POP, "have", POP, MARK, "the", POP, "book", POP),
        *(BWD, "not", POP, "read", POP),
    ]
    sources = one_source_each({(0, 1), (1, 0), (2, 0), (3, 2)}, 4)
    assert sources == [2, 0, 3, 3]
    assert to_program("pqrs", sources, 4) == [MARK, "q", POP, POP, BWD, "p", POP, FWD, "r", "s", POP]


def test_unlinked_words_lean_on_their_neighbours():
    assert one_source_each({(3, 2), (1, 4)}, 6) == [3, 3, 3, 3, 1, 1]
    assert one_source_each(set(), 2) == [0, 0]


def test_every_small_alignment_round_trips():
    count = 0
    for length, size in itertools.product(range(1, 6), range(1, 7)):
        words = list("abcdef"[:size])
        for sources in itertools.product(range(length), repeat=size):
            links = [(source, target) for target, source in enumerate(sources)]
            assert interpret(to_program(words, sources, length), length) == (words, links)
            count += 1
    assert count == 26_214


@quick
@given(aligned())
def test_round_trip_through_pieces(case):
    words, sources, length = case
    spellings = ["\n", "\t", *sorted({*"".join(words), " "})]
    pieces = {word: [spellings.index(letter) for letter in " " + word] for word in words}
    program = from_steps(to_steps(to_program(words, sources, length), pieces), spellings)
    assert interpret(program, length) == (words, [(source, target) for target, source in enumerate(sources)])


@quick
@given(aligned())
def test_the_machine_sees_what_a_list_with_markers_holds(case):
    words, sources, length = case
    machine, tape, head, read = Machine(), [], 0, 0
    for kind, piece in to_steps(to_program(words, sources, length), {w: [2 + i, 50] for i, w in enumerate(words)}):
        if kind in (INSERT, MARK):
            tape.insert(head, piece)  # A marker's piece is 0.
            head += 1
        elif kind == FWD:
            head = [*tape, 0].index(0, head + 1)
        elif kind == BWD:
            head = max(at for at in range(head) if not tape[at])
        read += kind == POP
        machine = machine.after(kind, piece)
        left, right = (next(filter(None, side), 0) for side in (reversed(tape[:head]), tape[head:]))
        assert machine.view()[:4] == (kind, left, right, read)
        assert 0 <= machine.view()[4] < 32


@pytest.mark.parametrize("program", [[BWD, POP], [FWD, POP], [MARK, FWD, POP], ["a"], [POP, "a"], [POP, POP]])
def test_illegal_programs_are_refused(program):
    with pytest.raises(ValueError):
        interpret(program, 1)


def test_a_word_spelt_like_an_operation_stays_a_word():
    program = to_program(["POP_SRC"], [0], 1)
    assert spell(program) == ["INSERT(POP_SRC)", "POP_SRC"]
    assert interpret(program, 1) == (["POP_SRC"], [(0, 0)])


@quick
@given(st.lists(WORDS, min_size=1), st.lists(WORDS, min_size=1))
def test_pieces_spell_their_words_and_survive_saving(source, target):
    learnt = Pieces.learn([source] * 2, [target] * 2, 40)
    pieces = Pieces(**learnt.state())
    for word, ids in zip(source + target, pieces.split([source + target])[0], strict=True):
        assert "".join(pieces.spellings[i] for i in ids) == " " + word
        assert word not in target or max(ids) < pieces.writable
    assert pieces.split([["字"]]) == [[[pieces.spellings.index(" "), UNKNOWN]]]
