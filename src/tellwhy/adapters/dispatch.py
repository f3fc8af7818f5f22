"""Getting inputs to a model that may be slow, paid for or unreliable: each input once, several at a time, and again
after a passing failure."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tellwhy.adapters.answers import Answers
from tellwhy.adapters.awaiting import awaited
from tellwhy.adapters.base import Adapter, unanswered
from tellwhy.adapters.batches import Build, Window, digest_of, windows
from tellwhy.adapters.failures import ModelFailure, Outage, as_failure, retrying, status_of
from tellwhy.adapters.families import runs_locally
from tellwhy.adapters.meter import Meter
from tellwhy.adapters.outputs import RawOutput
from tellwhy.adapters.pace import Pace
from tellwhy.core import InputError, Option, TellwhyError, notice, warn
from tellwhy.core.processes import ProcessGroup

_INPUTS_TO_TELL, _FAST = 5000, 1e-4
"""After so many inputs, a function that takes fewer seconds than this for each is not worth a look-up."""
_MOSTLY_WAITING = 0.25
"""One that computes for less than this share of its time is taken to call a service, however fast that is."""
_SLOW, _MOST_OUTPUTS = 5e-3, 100
"""A library's model has its answers kept only if each takes more seconds than this, and is small."""
_LEAST_CHECKED_TOGETHER = 4
_INPUTS_FOR_A_WORKER = 8

Part = tuple[np.ndarray, RawOutput]
"""Positions in a window, and the answers for them."""


class Purpose(NamedTuple):
    own_rows: bool = False
    recalling: bool = False
    afresh: bool = False
    """For the set-up checks, which send each input even though its answer is known."""


class Dispatcher:
    """With no ``answers`` to keep, each batch is sent as it is.

    So is each batch of a model that tellwhy's own process runs. Its answers are kept only batch by batch, so that they
    are the same to the last digit whether they are kept or not.
    """

    def __init__(self, adapter: Adapter, answers: Answers | None = None, workers: int = 1) -> None:
        self.adapter, self.answers, self.workers = adapter, answers, workers
        self.is_local = answers is None or runs_locally(adapter)
        if self.is_local and workers > 1:
            raise InputError(
                f"{Option('workers')} applies only to a function, or to a model of your own class. Leave it out, or "
                "wrap the model in a function."
            )
        self.reads_index = False
        """Whether the model's answer depends on a DataFrame's index."""
        self.meter = Meter("")
        self._pace = None if self.is_local else Pace()
        self._asked = self._sent = self._outputs = 0
        self._seconds = self._computing = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A cluster copies an explainer while it works. The copy has no part in that run, or in its progress bar."""
        return self.__dict__ | {"meter": Meter("")}

    @property
    def is_costly(self) -> bool:
        """Whether the model's answers are worth keeping."""
        if self.answers is None:
            return False
        if self.is_local:
            is_slow = self._seconds > _SLOW * self._sent and self._outputs <= _MOST_OUTPUTS
            return is_slow or (self.answers.are_inherited and not self._sent)
        is_service = self.workers > 1 or (self._pace is not None and self._pace.has_failed)
        waits = self._computing < _MOSTLY_WAITING * self._seconds
        return is_service or waits or self._asked < _INPUTS_TO_TELL or self._seconds > _FAST * self._sent

    def rows_together(self, usual: int, processes: ProcessGroup) -> int:
        """Enough to keep the workers busy. Where calls are small, no more, so that rows finish one after another."""
        if self._pace is not None and self.is_costly and processes.size == 1:  # Processes must all cut rows alike.
            usual = min(usual, self._pace.size)
        return usual if self.workers == 1 else max(usual, 2 * self.workers)

    @contextmanager
    def run(self, meter: Meter, *, finishes: bool = True) -> Iterator[None]:
        """Answers are forgotten when a run finishes. After an interruption they serve the next one."""
        assert self.answers is not None
        self.answers.resume()
        self.meter = meter
        try:
            yield
        except (Exception, KeyboardInterrupt):
            finishes = False
            self.answers.interrupted()
            raise
        finally:
            self.meter = Meter("")
            if finishes:
                self.answers.finished()

    def send(self, build: Build, processes: ProcessGroup, purpose: Purpose) -> RawOutput:
        """The answers for all the batches, in order."""

        def answer() -> RawOutput:
            least = 1 + (self.workers - 1) * _INPUTS_FOR_A_WORKER
            return _joined(processes.divide(windows(build, least), partial(self._answer, purpose, processes.size)))

        try:
            return answer()
        except InputError as failure:
            is_refusal = isinstance(failure, Outage) or status_of(failure.__cause__ or failure)
            if (pace := self._pace) is None or self._sent > 1 or is_refusal:
                raise
        # It failed at the very start. It may need several rows at once, or an index that begins at 0.
        self._pace = None
        try:
            return answer()
        except BaseException:
            self._pace = pace
            raise

    def _answer(self, purpose: Purpose, share: int, window: Window) -> RawOutput:
        """``share`` is the number of processes, each of which is taken to get as far as this one."""
        answers, every = self.answers, np.arange(len(window))
        self._asked += len(window)

        def ask(positions: np.ndarray, keep: Callable[[np.ndarray, RawOutput], None] | None = None) -> list[Part]:
            def received(some: np.ndarray, raw: RawOutput) -> None:
                if keep is not None:
                    keep(some, raw)
                self.meter.answered(len(some) * share)

            return self._ask(window, positions, purpose, received)

        if answers is None or (keys := self._keys(window, purpose)) is None:
            return _in_order(ask(every), every)

        def keep(some: np.ndarray, raw: RawOutput) -> None:
            answers.put([keys[at] for at in some.tolist()], raw)

        if purpose.afresh:
            return _in_order(ask(every, keep), every)
        places: dict[bytes, int] = {}
        firsts = np.array([places.setdefault(key, at) for at, key in enumerate(keys)])
        known, doubted = answers.get(places)
        if doubted:
            doubted = list(places) if self._pace is None else doubted
            positions = np.array([places[key] for key in doubted])
            again = _in_order(self._ask(window, positions, purpose, lambda some, raw: None), positions)
            fresh = {key: _rows(again, np.array([at])) for at, key in enumerate(doubted)}
            if answers.confirm(known, fresh):
                notice("Resuming: the answers that an interrupted run had from the model are used again.")
            else:
                known = fresh
                warn("The model's answers have changed since the interrupted run, so that run's are not used.")
        new = np.array([at for key, at in places.items() if key not in known], np.intp)
        self.meter.answered((len(keys) - len(new)) * share, recalled=answers.are_inherited and not len(new))
        return _in_order([*((np.array([places[key]]), raw) for key, raw in known.items()), *ask(new, keep)], firsts)

    def _keys(self, window: Window, purpose: Purpose) -> list[bytes] | None:
        """Where the answers are to be kept: for each input, a digest of all that its answer may depend on."""
        with_index = self.reads_index or self._pace is None
        if not self.is_costly or (digests := window.digests(with_index)) is None:
            return None
        is_decided = [self.adapter.decider(own_rows=own) is not None for own in (purpose.own_rows, False)]
        if self._pace is None:
            batch = digest_of(is_decided, b"".join(digests))
            return [digest_of(batch, at) for at in range(len(digests))]
        return digests if is_decided[0] == is_decided[1] else [digest_of("decided", one) for one in digests]

    def _ask(
        self, window: Window, positions: np.ndarray, purpose: Purpose, received: Callable[[np.ndarray, RawOutput], None]
    ) -> list[Part]:
        """Each worker takes the next few inputs, and puts them back if the call fails in passing."""
        waiting, lock, stop = deque(window.by_batch(positions)), threading.Lock(), threading.Event()
        pace, parts, left = self._pace if self.is_costly else None, list[Part](), len(positions)

        def size() -> int:
            if pace is None:
                return len(positions)
            if purpose.afresh:  # The checks compare batches, so theirs are cut alike, and hold several inputs.
                return pace.size if pace.has_failed else max(pace.size, _LEAST_CHECKED_TOGETHER)
            return min(pace.size, math.ceil(len(positions) / self.workers))

        def call_once() -> bool:
            nonlocal left
            with lock:
                if stop.is_set() or not waiting:
                    return False
                some, rest = np.split(waiting.popleft(), [size()])
                waiting.extendleft([rest] if len(rest) else [])
                batch = window.take(some, keep_index=purpose.own_rows or self.reads_index)
            began, computed = time.perf_counter(), time.process_time()
            try:
                raw = self._call(batch, window.inputs_before + some, purpose)
            except Outage:
                with lock:
                    waiting.appendleft(some)
                    window.is_stale = True
                    if self._pace is not None:
                        self._pace.failed(len(some))
                notice("A call of the model failed in passing, so it is tried again.")
                raise
            seconds, computing = time.perf_counter() - began, (time.process_time() - computed) / self.workers
            with lock:
                self._sent, self._seconds = self._sent + len(some), self._seconds + seconds
                self._computing, self._outputs = self._computing + computing, raw.values.shape[1]
                if pace is not None and not purpose.afresh:
                    pace.record(len(some), seconds, computing)
                parts.append((some, raw))
                received(some, raw)
                return bool(left := left - len(some))

        def work() -> None:
            attempts = retrying(stop.wait)
            try:
                while attempts(call_once):
                    pass
            except BaseException:
                stop.set()
                raise
            if not left:
                stop.set()  # Whoever waits to retry has nothing left to do.

        _in_threads(work, min(self.workers, len(positions)), stop)
        return parts

    def _call(self, batch: Any, positions: np.ndarray, purpose: Purpose) -> RawOutput:
        try:
            asked = self.adapter.ask(batch, own_rows=purpose.own_rows, recalling=purpose.recalling)
            reply, decisions = map(awaited, asked)
        except TellwhyError:
            raise
        except Exception as error:
            if isinstance(failure := as_failure(error, batch), ModelFailure) and len(positions) == 1:
                failure.position = int(positions[0])
            raise failure from error
        raw = self.adapter.raw_output(reply, decisions, len(positions))
        if len(blank := unanswered(raw.values)):
            failure = ModelFailure("it gave NaN, infinity or no label. Fix the input, or the model.")
            failure.position = int(positions[blank[0]])
            raise failure
        return raw


def _in_threads(work: Callable[[], None], count: int, stop: threading.Event) -> None:
    """One works in the calling thread. After Ctrl-C the calls under way are awaited, since they are paid for."""
    if count <= 1:
        return work()
    with ThreadPoolExecutor(count, "tellwhy") as pool:
        try:
            for future in [pool.submit(copy_context().run, work) for _ in range(count)]:
                future.result()
        finally:
            stop.set()


def _rows(raw: RawOutput, rows: np.ndarray) -> RawOutput:
    return raw._replace(values=raw.values[rows], decisions=None if raw.decisions is None else raw.decisions[rows])


def _in_order(parts: list[Part], positions: np.ndarray) -> RawOutput:
    places, raw = np.concatenate([some for some, _ in parts]), _joined([raw for _, raw in parts])
    if np.array_equal(places, positions):
        return raw
    order = np.argsort(places)
    return _rows(raw, order[np.searchsorted(places, positions, sorter=order)])


def _joined(parts: list[RawOutput]) -> RawOutput:
    first, *others = parts
    if not others:
        return first
    if any(one.values.shape[1] != first.values.shape[1] or one.classes != first.classes for one in others):
        raise InputError(
            "The model's outputs have other columns for some inputs than for others. Give the same ones, in the same "
            "order, for every input."
        )
    decisions = [one.decisions for one in parts if one.decisions is not None]
    return first._replace(
        values=np.concatenate([one.values for one in parts]),
        decisions=np.concatenate(decisions) if len(decisions) == len(parts) else None,
    )
