# Generated from the option fields. Do not edit: run python -m tellwhy.options.stub
# ruff: noqa
# fmt: off
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Sized
from os import PathLike
from typing import Any, Literal, TypedDict

class _Part1(TypedDict, total=False):
    target: str | int | Iterable[str | int]
class _Part2(TypedDict, total=False):
    image: str | None
    text: str | None
class _Part3(TypedDict, total=False):
    keep: int | float | str | None
class _Part4(TypedDict, total=False):
    change: bool
    holds: float | str | None
    target_class: Hashable | None
    versus: Hashable | None
    freeze: str | int | Iterable[str | int]
    editable: str | int | Iterable[str | int]
    change_to: Hashable | None
    change_margin: float
    bound: str | Sequence[str] | Mapping[Any, Any]
    group: str | None
class _Part5(TypedDict, total=False):
    preprocess: str | Callable[..., Any] | None
    loader: str | Callable[..., Any] | None
    output: str | int | Sequence[str | int] | None
    logits: bool
class _Part6(TypedDict, total=False):
    calls: int | None
    workers: int
    other_columns: str | int | Iterable[str | int]
    classes: str | int | Iterable[str | int]
    task: Literal["classification", "regression", "generation"] | None
class _Part7(TypedDict, total=False):
    tolerance: float | str | None
class _Part8(TypedDict, total=False):
    tie: str | Sequence[str] | Sequence[Sequence[str | int]]
class _Part9(TypedDict, total=False):
    effects: Literal["steps", "shapley"]
    full: bool
    signal: str | None
class _Part10(TypedDict, total=False):
    id: str | None
class _Part11(TypedDict, total=False):
    display_names: str | Sequence[str] | Mapping[Any, Any]
class _Part12(TypedDict, total=False):
    ignore: str | int | Iterable[str | int]
    type: str | Sequence[str] | Mapping[Any, Any]
    positive: Hashable | None
    grid: int | str | Sequence[int] | None
    patch: int | None
    kind: Literal["signal", "image"] | None
    window: int | None
    channels_last: bool
    by_channel: bool
    rate: float | None
    seed: int
class _Part13(TypedDict, total=False):
    threshold: float | None
class _Part14(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    header: bool | None
    skip: int | None
    sheet: str | int | None
    names: str | int | Iterable[str | int]
    decimal: Literal[".", ","] | None
    missing: str | int | Iterable[str | int]
    day_first: bool | None
class _Part15(TypedDict, total=False):
    skip_unreadable: bool
class _Part16(TypedDict, total=False):
    unit: Literal["words", "sentences"]
class _Part17(TypedDict, total=False):
    prompt: str | None
    answer: str | int | None
    max_tokens: int
    same_answer: str | Callable[..., Any] | None
class _Part18(TypedDict, total=False):
    beam: int
class _Part19(TypedDict, total=False):
    attention: bool
    longest: int | None
class _Part20(TypedDict, total=False):
    signal: str | int | None
class _Part21(TypedDict, total=False):
    suspect: Any
    subgroup: str | int | Collection[Any]
    rows: int | None
class _Part22(TypedDict, total=False):
    group: str | int | Collection[Any] | None
    negative: Hashable | None
class _Part23(TypedDict, total=False):
    image: str | int | None
    weight: str | int | Collection[Any] | None
    task: Literal["classification", "regression", "retrieval"] | None
    blank: Literal["negative", "positive", "unknown"] | None
    uncertain: Literal["negative", "positive", "unknown", "class"] | None
    gather: bool
    rater: str | int | None
    balance: bool
    probabilities: str | Sequence[str] | Mapping[Any, Any]
    split: str | int | Collection[Any] | None
    time: str | int | Collection[Any] | None
    test: str | PathLike[str] | Sized | None
    holdout: float
    size: int | None
    query: str | None
class _Part24(TypedDict, total=False):
    text: str | int | None
    id: str | int | Collection[Any] | None
class _Part25(TypedDict, total=False):
    keep_mean: int | float | str | None
    tolerance: int | float | str | None
    penalty: float | None
    remember_rows: bool
    generator: Literal["independent", "dependent"]
    coherence: float | None
    transitions: float | str | None
    concepts: int | None
    robustness: float | None
    reconstruction: float | None
    sparsity: float | None
    prototypes: bool
    encoder: Literal["bilstm", "conv", "tokenwise"]
    scoring: Literal["additive", "dot"]
    state_size: int
class _Part26(TypedDict, total=False):
    network: str | None
    pretrained: str | PathLike[str] | None
    glance: int | None
    augment: bool
    recipe: Literal["paper"] | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    device: str | None
    vectors: str | PathLike[str] | None
class _Part27(TypedDict, total=False):
    test_target: str | PathLike[str] | None
    alignments: str | PathLike[str] | None
class _Part28(TypedDict, total=False):
    plain_text: bool
    pieces: int
    longest: int
class _Part29(TypedDict, total=False):
    rank: Literal["magnitude", "positive"]
    column_map: str | PathLike[str] | Mapping[Any, Any] | None
class _Part30(TypedDict, total=False):
    subgroup: str | int | Iterable[str | int]
    boxes: str | PathLike[str] | None
    regions: str | PathLike[str] | None
    spans: str | PathLike[str] | Collection[Any] | None
    finding: Hashable | None
    seeds: int
    replay: bool
class _Part31(TypedDict, total=False):
    stability_radius: float
    attention_rows: int | None
    epsilon: float
    retrain: bool
    retrain_seeds: int
    adversary_lambda: Sequence[float]
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"]
class _Part32(TypedDict, total=False):
    methods: str | Sequence[str]
    keeps: int | str | Sequence[int]
    penalties: float | str | Sequence[float]
class ExplainKeywords(_Part1, _Part2, _Part3, _Part4, _Part5, _Part6, _Part7, _Part8, _Part9, _Part10, _Part11, _Part12, _Part13, _Part14, _Part15, _Part16, _Part17, _Part18, _Part19): ...
class ExplainerKeywords(_Part1, _Part2, _Part3, _Part4, _Part5, _Part6, _Part7, _Part8, _Part10, _Part11, _Part12, _Part13, _Part14, _Part15, _Part16, _Part17, _Part20): ...
class ExplainerCallKeywords(_Part1, _Part3, _Part4, _Part7, _Part10, _Part11, _Part14, _Part15): ...
class OverviewKeywords(_Part1, _Part2, _Part5, _Part6, _Part8, _Part10, _Part11, _Part12, _Part13, _Part14, _Part15, _Part20, _Part21, _Part22): ...
class FitKeywords(_Part1, _Part3, _Part5, _Part12, _Part13, _Part14, _Part15, _Part16, _Part20, _Part22, _Part23, _Part24, _Part25, _Part26, _Part27, _Part28): ...
class ModelKeywords(_Part2, _Part3, _Part5, _Part9, _Part10, _Part13, _Part14, _Part15): ...
class TranslatorKeywords(_Part14, _Part18, _Part19, _Part24): ...
class AuditKeywords(_Part1, _Part3, _Part5, _Part7, _Part8, _Part12, _Part13, _Part14, _Part15, _Part16, _Part18, _Part20, _Part22, _Part23, _Part24, _Part26, _Part27, _Part29, _Part30, _Part31): ...
class CompareKeywords(_Part1, _Part3, _Part5, _Part12, _Part13, _Part14, _Part15, _Part16, _Part20, _Part22, _Part23, _Part24, _Part25, _Part26, _Part30, _Part32): ...
class StudyKeywords(_Part1, _Part3, _Part12, _Part13, _Part14, _Part15, _Part16, _Part20, _Part22, _Part23, _Part24, _Part29): ...
