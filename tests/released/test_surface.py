"""No released name, parameter, flag, default or JSON key may go. More may be added."""

import json
from operator import attrgetter

import pytest
import release
import release_2
from release import stored, table
from safetensors import safe_open

import tellwhy

SURFACE, KEYS = release_2.with_additions("surface"), release_2.with_additions("keys")
OUTPUTS = release.OUTPUTS | release_2.OUTPUTS
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
WITHDRAWN = {("study.results", "audits")}
"""CHANGELOG.md has the upgrade step for each."""


def test_the_names():
    assert set(SURFACE["names"]) <= set(tellwhy.__all__)
    assert all(getattr(tellwhy, name) for name in SURFACE["names"])
    assert issubclass(tellwhy.InputError, ValueError)
    assert issubclass(tellwhy.TrainingError, RuntimeError)
    assert all(issubclass(error, tellwhy.TellwhyError) for error in (tellwhy.InputError, tellwhy.TrainingError))


@pytest.mark.parametrize("name", SURFACE["parameters"])
def test_the_parameters_and_their_defaults(name):
    """``**options`` may give way to named keywords. The tests of flags as keywords cover what it took."""
    then = [parameter for parameter in SURFACE["parameters"][name] if parameter[1] != "VAR_KEYWORD"]
    now = release.parameters(attrgetter(name)(tellwhy))
    assert [one for one in then if one not in now and (name, one[0]) not in WITHDRAWN] == []
    in_order = [parameter for parameter in then if parameter[1] in POSITIONAL]
    assert now[: len(in_order)] == in_order
    assert [p for p in now if p not in then and p[2] is None and not p[1].startswith("VAR")] == [], "newly required"


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_the_flags_and_their_defaults(command):
    then, now = SURFACE["flags"][command], release.flags(command)
    assert set(then) <= set(now)
    for flag, about in then.items():
        assert (now[flag]["type"], now[flag]["default"]) == (about["type"], about["default"]), flag
        assert set(about["choices"]) <= set(now[flag]["choices"]), flag
    assert [flag for flag in now if now[flag]["required"] and not then.get(flag, {}).get("required")] == []


def assert_keywords(call, flags):
    """An unknown keyword is refused as unknown. A known one, given nonsense, is refused in other words."""
    with pytest.raises(tellwhy.InputError, match="no option"):
        call(unheard_of="1")
    for flag in flags - {"--out", "--model", "--teacher", "--strict"}:
        if not flag.startswith("--no-"):
            with pytest.raises(ValueError) as refusal:
                call(**{flag[2:].replace("-", "_"): "1"})
            assert "no option" not in str(refusal.value), flag


@pytest.mark.parametrize("command", ["fit", "audit", "compare", "study new", "explain", "overview"])
def test_each_flag_is_a_keyword(command, tmp_path):
    model = tellwhy.load(release.unpacked("table-realx.tellwhy", tmp_path))
    translator = tellwhy.load(release.unpacked("translation-osnmt.tellwhy", tmp_path))
    call = {
        "fit": lambda **option: tellwhy.fit(tmp_path / "absent.csv", **option),
        "audit": lambda **option: tellwhy.audit(tmp_path / "absent.csv", model, **option),
        "compare": lambda **option: tellwhy.compare(tmp_path / "absent.csv", **option),
        "study new": lambda **option: tellwhy.study.new(tmp_path / "absent.csv", model, out=tmp_path / "s", **option),
        "explain": lambda **option: (translator if set(option) <= {"beam", "attention", "longest"} else model).explain(
            tmp_path / "absent.csv", **option
        ),
        "overview": lambda **option: tellwhy.overview(tmp_path / "absent.csv", release_2.churn, **option),
    }[command]
    flags = SURFACE["flags"][command].keys()
    assert_keywords(call, stored("surface")["flags"][command].keys() - {"--device"} if command == "explain" else flags)


def test_each_flag_of_explain_is_a_keyword_with_your_own_model(tmp_path):
    for_fitted_models = {"--full", "--effects", "--beam", "--attention", "--longest"}
    assert_keywords(
        lambda **option: tellwhy.explain(tmp_path / "absent.csv", release_2.churn, **option),
        SURFACE["flags"]["explain"].keys() - for_fitted_models,
    )


def test_the_defaults_that_a_model_file_records(tmp_path):
    tellwhy.fit(table(), target="churn", epochs=1).save(tmp_path / "model")
    with safe_open(tmp_path / "model", "pt") as file:
        settings = json.loads(file.metadata()["tellwhy"].partition(" ")[2])["settings"]
    assert {name: settings[name] for name in SURFACE["settings"]} == SURFACE["settings"]


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_json_keys(name, tmp_path):
    assert sorted(set(KEYS[name]) - release.paths(OUTPUTS[name](tmp_path))) == []
