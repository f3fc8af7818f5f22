"""Every code block of the README and the guides runs, a page at a time, in an empty folder.

- A ``python`` block goes on from those above it. One that begins with ``# NAME.py`` is saved as that file instead.
- A ``sh`` block's ``tellwhy`` commands run in this process. Its ``make`` commands are only planned.
- A ``text`` block is what the block above it prints. Line breaks and spaces do not count.
- ``<!-- varies -->`` before a ``text`` block says that its figures depend on training or on the machine.
- ``<!-- downloads NAME -->`` before a block skips it where that Hugging Face model cannot be had.
"""

import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tellwhy.cli.commands import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<body>.*?)^```$", re.M | re.S)


@cache
def downloaded(name):
    try:
        from huggingface_hub import hf_hub_download

        return bool(hf_hub_download(name, "model.safetensors"))
    except Exception:
        return False


def run(language, body, names):
    if language == "sh":
        for program, *arguments in (shlex.split(line, comments=True) for line in body.replace("\\\n", "").splitlines()):
            if program == "make":
                subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
            else:
                assert program == "tellwhy" and main(arguments) == 0, body
    elif file := re.match(r"# (\w+\.py)\n", body):
        Path(file[1]).write_text(body, encoding="utf-8")
    else:
        assert language == "python"
        exec(body, names)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_blocks_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys, epochs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    epochs(2)
    text, names, missing, printed = page.read_text(encoding="utf-8"), {}, set(), None
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```")
    for note, language, body in blocks:
        if language == "text":
            if printed is not None:
                assert printed.strip() if note == "varies" else printed.split() == body.split(), printed
        elif note.startswith("downloads ") and not downloaded(name := note.split()[1]):
            missing, printed = missing | {name}, None
        else:
            run(language, body, names)
            printed = capsys.readouterr().out
    if missing:
        pytest.skip(f"The other blocks ran, but {', '.join(missing)} cannot be downloaded.")


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert not broken, "\n".join(broken)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
