import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_run_and_write_something(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
        if not (page.parent / link).exists()
    ] == []


def test_the_reference_is_current():
    assert runpy.run_path(ROOT / "docs" / "reference.py")["reference"]() == (ROOT / "docs/api.md").read_text()


def test_every_command_line_parses():
    from limner.cli.hosts import batch, view
    from limner.commands import COMMANDS, parser

    commands = typer.main.get_command(parser([*COMMANDS, batch, view])).commands
    lines = [line for page in PAGES for line in re.findall(r"(?m)^limner [a-z]+ .*-o .*", page.read_text())]
    for line in lines:
        name, *words = shlex.split(line, comments=True)[1:]
        commands[name].make_context(name, words)
    assert len(lines) > 25


def test_every_benchmark_has_its_figures():
    from benchmarks.__main__ import BENCHMARKS, PAGE

    assert sorted(re.findall(r"<!-- (\S+) -->\n\n\|", PAGE.read_text())) == sorted(BENCHMARKS)
