"""Runs the snippets of docs/python.md in order. Their comments with `->` give expected values."""

import re
import shutil
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/python.md"


def test_the_snippets_run(workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace / "my-model", tmp_path / "my-model")
    shutil.copy(workspace / "test.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    code, checks = re.subn(
        r"^(\S.*?)  # -> (.*)$", r"assert (\1) == (\2), (\1)", code, flags=re.MULTILINE
    )
    assert checks > 5
    exec(compile(code, PAGE, "exec"), {})


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_has_one_target():
    root = PAGE.parents[1]
    for page in [*root.glob("*.md"), *root.glob("docs/*.md"), root / "tests/data/README.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchors_of(target).count(anchor) == 1, (page, path, anchor)
