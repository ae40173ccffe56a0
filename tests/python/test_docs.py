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
