"""A flag is a keyword: Python takes every one, and its errors name them so."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import pytest
from samples import customers

import tellwhy
from tellwhy import InputError, options
from tellwhy.cli import commands
from tellwhy.core import Option, warn
from tellwhy.core.messages import with_flags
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
    keywords |= set(inspect.signature(tellwhy.Explanations.save).parameters if command == "explain" else ())
    assert flags_of(command) - keywords <= ({"out", "strict"} if groups and "study" not in command else set())


def test_explain_takes_a_fitted_model_alone_as_the_command_does():
    model = tellwhy.fit(frame := customers(60), target="churn", keep=2, epochs=1)
    assert list(tellwhy.explain(frame, model=model, full=True, keep=1)) == list(model.explain(frame, full=True, keep=1))
    with pytest.raises(InputError, match=r"^`holds` applies only to reasons from `teacher`"):
        tellwhy.explain(frame, model=model, holds="90%")


@pytest.mark.parametrize(
    ("option", "keyword", "flag"),
    [
        (Option("keep_mean"), "`keep_mean`", "--keep-mean"),
        (Option("header", False), "header=False", "--no-header"),
        (Option("header", True), "header=True", "--header"),
        (Option("type", "a b=category"), "type='a b=category'", "--type 'a b=category'"),
        (Option("skip", 3), "skip=3", "--skip 3"),
        (Option("missing", "-999"), "missing='-999'", "--missing=-999"),
    ],
)
def test_an_error_has_both_spellings_and_leaves_other_text_alone(option, keyword, flag):
    error = pickle.loads(pickle.dumps(InputError(f"The cell --x in a--b.csv needs {option}.")))
    assert str(error) == f"The cell --x in a--b.csv needs {keyword}."
    assert with_flags(error.message) == f"The cell --x in a--b.csv needs {flag}."
    assert error.options == (keyword.strip("`").partition("=")[0],)


def test_every_error_names_its_options_as_data():
    known, named = {flag for command in COMMANDS for flag in flags_of(command)}, set()
    for path in Path(tellwhy.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Option":
                named |= {node.args[0].value} if isinstance(node.args[0], ast.Constant) else set()
            if isinstance(node, ast.Raise) and path.parent.name != "cli":
                for text in (str(part.value) for part in ast.walk(node) if isinstance(part, ast.Constant)):
                    assert not re.search(r"--[a-z]", re.sub(r"tellwhy \w+( --\w+)+", "", text)), f"{path}: {text}"
    assert len(named) > 50 and named <= known, named - known


def test_a_warning_names_keywords_in_python(capsys):
    warn(f"Give {Option('day_first', True)}.")
    assert capsys.readouterr().err == "warning: Give day_first=True.\n"


def test_the_command_still_names_flags(capsys, tmp_path):
    customers(30).to_csv(tmp_path / "rows.csv")
    assert commands.main(["fit", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "model")]) == 2
    assert "with --target" in capsys.readouterr().err
    with pytest.raises(InputError, match="with `target`"):
        tellwhy.fit(tmp_path / "rows.csv")
