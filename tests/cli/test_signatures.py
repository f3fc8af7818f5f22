"""The public interface describes itself: to ``inspect``, to ``help``, and in examples that run.

``typed_calls.py`` tests what a type checker sees.
"""

import doctest
import inspect
import re
import subprocess
import sys
from operator import attrgetter

import pytest
from rich.console import Console
from samples import customers

import tellwhy
from tellwhy.cli.commands import app
from tellwhy.fitted.translation.family import Translator
from tellwhy.options import DirectOptions, stub

WITH_OPTIONS = {
    name: attrgetter(name)(tellwhy)
    for name in (
        *("explain", "overview", "Explainer", "Explainer.explain", "Explainer.explain_in_pieces", "fit", "audit"),
        *("compare", "study.new", "Model.explain", "Model.explain_in_pieces", "EvidenceClassifier.explain"),
    )
} | {"Translator.explain": Translator.explain, "Translator.predict": Translator.predict}
WITH_EXAMPLES = {
    **{name: getattr(tellwhy, name) for name in tellwhy.__all__ if name != "study" and not name.endswith("Error")},
    **{f"study.{name}": getattr(tellwhy.study, name) for name in tellwhy.study.__all__},
    "Translator": Translator,
}


def test_the_stub_is_current():
    assert stub.PATH.read_text(encoding="utf-8") == stub.source(), "Run: python -m tellwhy.options.stub"


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_options_are_typed_and_documented_as_keywords(name):
    parameters, text = inspect.signature(WITH_OPTIONS[name]).parameters, inspect.getdoc(WITH_OPTIONS[name])
    assert {"separator", "id"} <= set(parameters)
    assert [key for key, one in parameters.items() if one.annotation is one.empty and key != "self"] == ["options"]
    assert "separator (str | None):\n        The character between cells." in text
    assert not re.search(r"--[a-z]", text)


def test_a_signature_has_what_callers_may_pass_and_the_defaults():
    fit = inspect.signature(tellwhy.fit).parameters
    assert (fit["keep"].annotation, fit["keep"].default) == (int | float | str | None, None)
    assert (fit["holdout"].annotation, fit["holdout"].default) == (float, 0.2)


def test_a_ready_explainer_shows_only_what_a_call_may_change():
    shown = set(inspect.signature(tellwhy.Explainer.explain).parameters)
    assert shown - {"self", "data", "options"} == DirectOptions.for_each_call


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("explain", "backround", "background"),
        ("Explainer", "treshold", "threshold"),
        ("overview", "suspects", "suspect"),
        ("fit", "logit", "logits"),
        ("compare", "penaltys", "penalty"),
    ],
)
def test_a_misspelt_keyword_gets_a_suggestion(name, wrong, right):
    with pytest.raises(tellwhy.InputError, match=f"There is no option '{wrong}'. Did you mean '{right}'"):
        WITH_OPTIONS[name](customers(30), **{wrong: 1})


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_in_a_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public, report = WITH_EXAMPLES[name], []
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {}, name, None, None)
    assert example.examples
    assert isinstance(public, type) or re.search("[Rr]eturn", example.docstring)
    assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("command", ["fit", "explain", "overview", "audit", "compare", "study new"])
def test_help_leads_with_a_few_options(command):
    console = Console(width=1000)
    with console.capture() as printed:
        app.help_print(command.split(), console=console)
    _, arguments, main, *others = printed.get().split("╭─ ")
    assert arguments.startswith("Arguments") and main.startswith("Main options") and others
    assert 5 <= len(re.findall(r"^│[ *]+--", main, re.M)) <= 9


def test_help_imports_nothing_heavy():
    code = (
        "import sys, tellwhy.cli.commands as c; c.main(['fit', '-h']); assert not {'torch', 'pandas'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
