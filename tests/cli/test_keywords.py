"""A flag is a keyword: Python takes every one, and its errors name them so."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from samples import customers

import tellwhy
from tellwhy import InputError, options
from tellwhy.cli import commands
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.translation import TranslationExplainOptions

COMMANDS = {
    "demo": (tellwhy.demo,),
    "fit": (tellwhy.fit, options.Settings, options.TeacherOptions),
    "explain": (tellwhy.explain, options.DirectOptions, ExplainOptions, TranslationExplainOptions),
    "overview": (tellwhy.overview, options.OverviewOptions, options.DirectOptions),
    "audit": (tellwhy.audit, options.AuditOptions, options.TeacherOptions),
    "compare": (tellwhy.compare, options.CompareOptions, options.Settings, options.TeacherOptions),
    "study_new": (tellwhy.study.new, options.AuditOptions),
    "study_serve": (tellwhy.study.serve,),
    "study_results": (tellwhy.study.results,),
    "info": (tellwhy.info,),
    "export": (tellwhy.export,),
}


def flags_of(command):
    parameters = inspect.signature(getattr(commands, command)).parameters.values()
    return {one.name for one in parameters if one.kind is one.KEYWORD_ONLY}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_a_keyword_but_for_what_the_result_does(command):
    function, *groups = COMMANDS[command]
    keywords = {*inspect.signature(function).parameters, *(name for group in groups for name in group.model_fields)}
    assert flags_of(command) - keywords <= ({"out", "strict"} if groups and "study" not in command else set())


def test_explain_takes_a_fitted_model_alone_as_the_command_does():
    model = tellwhy.fit(frame := customers(60), target="churn", keep=2, epochs=1)
    assert list(tellwhy.explain(frame, model=model, full=True, keep=1)) == list(model.explain(frame, full=True, keep=1))
    with pytest.raises(InputError, match=r"^holds= applies only to reasons from teacher="):
        tellwhy.explain(frame, model=model, holds="90%")


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("--keep-mean is 0. Lower --batch-size, or --size.", "keep_mean= is 0. Lower batch_size=, or size=."),
        ("Pass --header or --no-header.", "Pass header=True or header=False."),
        ("Or fit with --type 'a b'=category.", "Or fit with type='a b=category'."),
        ("Give --kind signal, or --skip 3; or --keep 10%.", "Give kind='signal', or skip=3; or keep='10%'."),
        (
            "Pass --missing='-999' if so, or --decimal . or --decimal ,",
            "Pass missing='-999' if so, or decimal='.' or decimal=','",
        ),
        ("The model's cell ' --x' in a--b/--c.csv needs --id.", "The model's cell ' --x' in a--b/--c.csv needs id=."),
        ("Use tellwhy explain --teacher, or --full.", "Use tellwhy explain --teacher, or full=."),
    ],
)
def test_how_a_message_is_respelt(written, read):
    assert str(InputError(written)) == read


def test_no_error_in_the_source_reaches_python_with_a_flag_or_an_unknown_keyword():
    known, named = {flag for command in COMMANDS for flag in flags_of(command)}, set()
    for path in Path(tellwhy.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Raise):
                for part in ast.walk(node):
                    if isinstance(part, ast.Constant) and "--" in str(part.value):
                        read = re.sub(r"tellwhy \w+( --\w+)+", "", str(InputError(part.value)))
                        assert not re.search(r"--[a-z]", read), f"{path}: {read}"
                        named |= set(re.findall(r"\b([a-z_]+)=", read)) - set(
                            re.findall(r"(?<![-\w])(\w+)=", part.value)
                        )
    assert len(named) > 50 and named <= known, named - known


def test_the_command_still_names_flags(capsys, tmp_path):
    customers(30).to_csv(tmp_path / "rows.csv")
    assert commands.main(["fit", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "model")]) == 2
    assert "with --target" in capsys.readouterr().err
    with pytest.raises(InputError, match="with target="):
        tellwhy.fit(tmp_path / "rows.csv")
