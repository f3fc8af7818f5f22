"""The command line. Each command checks its output path, and then calls the Python function of the same name."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Group, MissingArgumentError

import tellwhy
from tellwhy.cli.flags import GROUPS, REPEATED, by_name, flags_of, split_name, under
from tellwhy.cli.starting import collect_garbage_seldom
from tellwhy.cli.streams import lasting_streams
from tellwhy.core import InputError, TellwhyError, check_output, is_main_process, no_repeats, notice, printable
from tellwhy.core.messages import with_flags
from tellwhy.core.notices import standard_error
from tellwhy.modalities import view_of
from tellwhy.options import (
    AuditOptions,
    CompareOptions,
    DataOptions,
    DirectOptions,
    OutsideOptions,
    OverviewOptions,
    Settings,
    TeacherOptions,
)
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.data import TextOptions
from tellwhy.options.describing import LEADING, MAIN, OTHER
from tellwhy.options.outputs import ReasonCodeOptions
from tellwhy.options.translation import TranslationExplainOptions, TranslationOptions

Several = Annotated[list[str] | None, REPEATED]
Switch = Annotated[bool, REPEATED]
Device = Annotated[str | None, under(OTHER)]
_STRICT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_AUDIT_FILES = ("audit.json", "report.html")
_SECTIONS: dict[str, Any] = {"group_arguments": Group("Arguments", sort_key=0), "group_parameters": GROUPS[MAIN]}

app = App(
    name="tellwhy",
    help="Show the evidence for each prediction, and check that the evidence is honest.",
    version=lambda: version("tellwhy"),
    help_format="plaintext",
    **_SECTIONS,
)
study = App(name="study", help="Have people rank the methods' evidence, blinded.", sort_key=6, **_SECTIONS)
app.command(study)


def _named_files(*values: Any) -> Iterator[str]:
    """Whatever among a command's arguments may be a path, so that no output replaces one."""
    for value in values:
        if isinstance(value, dict | list):
            yield from _named_files(*(value.values() if isinstance(value, dict) else value))
        elif isinstance(value, str | Path):
            yield from (str(value), split_name(str(value))[1])


def _check_folder(out: Path, files: Sequence[str], *arguments: Any) -> None:
    check_output(out, folder=True)
    for name in files:
        check_output(out / name, _named_files(*arguments))


@app.command(sort_key=1)
def demo(*, out: Path = Path("tellwhy-demo")) -> None:
    """Catch a model that reads digits from one pixel, and set an honest one beside it.

    Args:
        out: The folder for the report and the image.
    """
    _check_folder(out, _AUDIT_FILES)
    tellwhy.demo(out)


@app.command(sort_key=2)
@flags_of(Settings, TeacherOptions, main=LEADING["fit"])
def fit(data: Path, /, *, out: Path, **options: Any) -> None:
    """Train a model that shows its evidence. If it is stopped, the same command resumes.

    Args:
        data: A table, a manifest of images, a folder of class folders, or an .npz file.
        out: The model file to write.
    """
    check_output(out, _named_files(data, options))
    from tellwhy.data.readers import holds_images
    from tellwhy.fitted.training.checkpoints import checkpoints_beside

    if holds_images(out):
        raise InputError(f"{out} is named like an image, and might replace one. End the model's name with .tellwhy.")
    with checkpoints_beside(out) as folder:
        tellwhy.fit(data, checkpoints=folder, **options).save(out)
    notice(f"Wrote {out}.")


@app.command(sort_key=3)
@flags_of(ExplainOptions, DirectOptions, ReasonCodeOptions, TranslationExplainOptions, main=LEADING["explain"])
@no_repeats()
def explain(
    data: Path,
    /,
    *,
    out: Path,
    teacher: str | None = None,
    background: Path | None = None,
    output: Annotated[Several, under("Your model")] = None,
    model: Path | None = None,
    device: Device = None,
    **options: Any,
) -> None:
    """Write each row's prediction and its evidence: your own model's with --teacher, or a fitted one's with --model.

    Args:
        data: The rows to explain. They need no labels.
        out: An .html page; .jsonl, .csv, .parquet or .npz; a .pdf, .svg or .png figure; or for images, a folder.
        teacher: Your model, which every reason is checked on: FILE.py:NAME, module:NAME, or a Hugging Face classifier.
        background: With --teacher, the rows that supply hidden values, such as training data. The default is DATA.
        output: Which of your model's independent outputs: its name, or its number from 0. Repeat it for several.
        model: A model file from tellwhy fit. With --teacher, its evidence is only where the search starts.
        device: Such as cpu or cuda:1. The default is a GPU if there is one, or the CPU for a fitted table model.
    """
    from tellwhy.adapters.resuming import answers_kept_for
    from tellwhy.core.processes import ALONE, launched
    from tellwhy.reports.terminal import print_explanations
    from tellwhy.results.reason_codes import ReasonCodes
    from tellwhy.results.writing import check_destination, rows_at_a_time, write
    from tellwhy.routes import CHUNK, explain_in_pieces

    check_destination(out, _named_files(data, model, background))
    codes = ReasonCodes.asked_for(*(options.pop(name, None) for name in ReasonCodeOptions.model_fields))
    if codes and not teacher:
        raise InputError("--reason-codes applies only to a table that is explained with --teacher. Leave it out.")
    rows = rows_at_a_time(out, CHUNK, bool(options.get("skip_unreadable")))
    options |= {"output": output} if output else {}
    processes = launched() if teacher and not options.get("full") else ALONE
    with answers_kept_for(out) as answers:
        pieces = processes.in_step(
            explain_in_pieces(data, teacher, background, model, device, options, rows, processes, answers)
        )
        if not is_main_process():
            deque(pieces if processes.size > 1 else (), maxlen=0)
            return
        with closing(pieces):
            if isinstance(first := next(pieces), tellwhy.Explanations):
                write(itertools.chain([first], pieces), out, codes)
                print_explanations(first.targets, view_of(first.kind), 3, first.caveat)
            else:
                first.save(out)
    notice(f"Wrote {out}.")


@app.command(sort_key=3.5)
@flags_of(OverviewOptions, DirectOptions, main=LEADING["overview"], without=OverviewOptions.of_single_rows)
def overview(
    data: Path,
    /,
    *,
    out: Path,
    teacher: str | None = None,
    model: Path | None = None,
    device: Device = None,
    **options: Any,
) -> None:
    """Find the patterns that a model's decisions rest on, shortcuts among them, and test each on that model.

    Args:
        data: Rows like those that the model is used on. Labels are optional: --target adds its accuracy and errors.
        out: The folder for report.html and overview.json.
        teacher: Your model: FILE.py:NAME, module:NAME, or a Hugging Face classifier.
        model: A model file from tellwhy fit, in place of --teacher.
        device: Where a torch model runs, such as cpu or cuda:1.
    """
    _check_folder(out, ("overview.json", "report.html"), data, model, options)
    from rich.console import Console

    from tellwhy.adapters.resuming import answers_kept_for
    from tellwhy.core.processes import launched
    from tellwhy.reports.terminal import as_text, show
    from tellwhy.routes import overview_by

    with answers_kept_for(out) as answers:
        result = overview_by(launched(), data, teacher, model, device, options, answers)
        if is_main_process():
            result.save(out)
            show(Console(), as_text(repr(result)))
            notice(f"Wrote {out / 'report.html'} and {out / 'overview.json'}.")


def _conclude(run: Callable[..., "tellwhy.Audit"], out: Path, strict: bool) -> int:
    from tellwhy.audits.terminal import print_audit
    from tellwhy.fitted.training.checkpoints import checkpoints_beside

    with checkpoints_beside(out) as folder:
        result = run(checkpoints=folder)
        result.save(out)
    print_audit(result)
    notice(f"Wrote {out / 'report.html'} and {out / 'audit.json'}.")
    return _STRICT_STATUS[result.verdict] if strict else 0


@app.command(sort_key=4)
@flags_of(AuditOptions, TeacherOptions, main=LEADING["audit"])
def audit(
    data: Path,
    /,
    *,
    out: Path,
    model: Several = None,
    masks: Several = None,
    scores: Several = None,
    attention: Annotated[Several, under("Attention")] = None,
    strict: Switch = False,
    **options: Any,
) -> int:
    """Test whether explanations, from tellwhy or any other tool, are enough to predict from and whether they cheat.

    Args:
        data: Training rows, for the audit's own evaluator, and held-out rows to score.
        out: The folder for report.html and audit.json.
        model: [NAME=]MODEL. Repeat it for several.
        masks: NAME=FILE of masks from any tool, used as given.
        scores: NAME=FILE of scores from any tool, such as SHAP values or Grad-CAM maps. The top --keep are used.
        attention: [NAME=]a Hugging Face classifier, by name or folder, whose attention is to be tested.
        strict: Exit with 1 if any verdict fails, and with 3 if any is inconclusive.
    """
    _check_folder(out, _AUDIT_FILES, data, model, masks, scores, options)
    outside: dict[str, Any] = {"masks": masks, "scores": scores, "attention": attention}
    outside = {option: by_name(entries, option) for option, entries in outside.items()}
    return _conclude(
        partial(tellwhy.audit, data, list(map(split_name, model or [])), **outside, **options), out, strict
    )


@app.command(sort_key=5)
@flags_of(
    CompareOptions,
    Settings,
    TeacherOptions,
    main=LEADING["compare"],
    without=("method", *TranslationOptions.model_fields),
)
def compare(data: Path, /, *, out: Path, strict: Switch = False, **options: Any) -> int:
    """Fit several methods, and judge them all with one evaluator. If it is stopped, the same command resumes.

    Args:
        data: As for fit.
        out: The folder for report.html, audit.json and the models.
        strict: Exit with 1 if any verdict fails, and with 3 if any is inconclusive.
    """
    _check_folder(out, _AUDIT_FILES, data, options)
    return _conclude(partial(tellwhy.compare, data, **options), out, strict)


@study.command(name="new", sort_key=1)
@flags_of(OutsideOptions, DataOptions, TextOptions, without=("vectors", "teacher"))
def study_new(
    data: Path,
    /,
    *,
    out: Path,
    model: Several = None,
    masks: Several = None,
    scores: Several = None,
    cases: int = 50,
    readers: str = "2",
    question: str | None = None,
    control: Annotated[Switch, under("Study")] = False,
    repeats: Annotated[int, under("Study")] = 0,
    **options: Any,
) -> None:
    """Draw held-out cases, and store each method's evidence for them.

    Args:
        data: As for audit.
        out: The study file to write. It embeds the cases.
        model: [NAME=]MODEL. Repeat it for several.
        masks: NAME=FILE of masks from any tool.
        scores: NAME=FILE of scores from any tool. The top --keep are used.
        cases: How many cases each reader ranks.
        readers: How many readers, or their names separated by commas.
        question: What the readers are asked.
        control: Add a random mask to the candidates.
        repeats: How many cases each reader sees a second time.
    """
    people = int(readers) if readers.lstrip("-").isdecimal() else [name.strip() for name in readers.split(",")]
    options |= {"masks": by_name(masks, "masks"), "scores": by_name(scores, "scores"), "question": question}
    models = list(map(split_name, model or []))
    tellwhy.study.new(data, models, out=out, cases=cases, readers=people, control=control, repeats=repeats, **options)


@study.command(name="serve", sort_key=2)
def study_serve(study: Path, /, *, port: int = 8000, host: str = "127.0.0.1") -> None:
    """Print one secret link for each reader, and serve the study until interrupted.

    Args:
        study: A study file.
        port: 0 takes any free port.
        host: The address to bind to. The default admits only this machine.
    """
    tellwhy.study.serve(study, host=host, port=port)


@study.command(name="results", sort_key=3)
def study_results(study: Path, /, *, out: Path, audit: Several = None) -> None:
    """Compute mean ranks, tests and agreement. The study may be unfinished.

    Args:
        study: A study file.
        out: The folder for report.html, results.json and answers.csv.
        audit: An audit's folder or audit.json, to show beside the ranks.
    """
    tellwhy.study.results(study, out, audit=audit or ())


@app.command(sort_key=7)
def info(model: Path, /) -> None:
    """Describe a model file.

    Args:
        model: A model file.
    """
    for name, value in tellwhy.info(model).items():
        print(printable(f"{name}: {value}"))


@app.command(sort_key=8)
def export(model: Path, /, *, out: Path) -> None:
    """Write a table, image or signal model as ONNX: prediction and evidence together.

    Args:
        model: A model file.
        out: The .onnx file to write.
    """
    tellwhy.export(model, out)
    notice(f"Wrote {out}.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 2 bad input, or training that gave no result; under --strict, 1 fail and 3 inconclusive."""
    collect_garbage_seldom()
    standard_error.shows_flags = True
    try:
        with lasting_streams():
            return _run(arguments)
    finally:
        standard_error.shows_flags = False


def _run(arguments: Sequence[str] | None) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        return command(*bound.args, **bound.kwargs) or 0
    except CycloptsError as error:
        fault = " ".join(str(error).split())
        if isinstance(error, MissingArgumentError) and error.argument and not (error.keyword or error.tokens_so_far):
            fault = f"{error.argument.name} is needed."
        return _refuse(f"{fault} See tellwhy {' '.join([*(error.command_chain or ()), '--help'])}.")
    except TellwhyError as error:
        return _refuse(with_flags(error.message))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return _refuse("This needs PyTorch, which is not installed. Run: pip install torch")
    except OSError as error:
        return _refuse(f"{error.filename or 'The system refused'}: {error.strerror or error}.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
            words in str(error) for words in ("out of memory", "allocate memory")
        ):
            raise
        return _refuse("There is not enough memory. Lower --batch-size, or for images --size.")
    except KeyboardInterrupt:
        print("Stopped. Earlier outputs are untouched, and the same command resumes the work.", file=sys.stderr)
        return 130


def _refuse(message: str) -> int:
    print("error: " + printable(message).replace("\n", " "), file=sys.stderr)
    return 2
