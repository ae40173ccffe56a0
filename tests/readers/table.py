#!/usr/bin/env python3
"""Writes the table of docs/command.md from the verdicts that the other scripts left in WORK.

With --check it writes nothing, and fails if a family that was tried is not in the row where its
verdicts belong. That catches a new refusal, which the other scripts do not count as a failure.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/command.md"
START, END = "<!-- Written by tests/readers/table.py. -->\n", "<!-- End of the table. -->\n"
HEADING = "| Kind | Families | transformers | vLLM | llama.cpp |\n|---|---|---|---|---|\n"
KINDS = {"dense": "Dense", "experts": "MoE", "multimodal": "Multimodal"}
WORDS = {
    "right": "yes",
    "right with --for": "`--for`",
    "right with --for, as mxfp4": "`--for`, as MXFP4",
    "refused": "no",
}
OTHERS = "all others"

Verdicts = dict[str, dict[str, str]]  # by family, then format
Row = tuple[str, str, str, str]  # the kind, and a cell for each reader


def cell(verdicts: dict[str, str]) -> str:
    nvfp4, mxfp4 = (verdicts[form].split(":")[0] for form in ("nvfp4", "mxfp4"))
    nvfp4, mxfp4 = WORDS.get(nvfp4, nvfp4), WORDS.get(mxfp4, mxfp4)
    return nvfp4 if nvfp4 == mxfp4 else f"NVFP4: {nvfp4}; MXFP4: {mxfp4}"


def read(work: Path, reader: str) -> Verdicts:
    verdicts: Verdicts = json.loads((work / f"{reader}.json").read_text())
    return verdicts


def gather(work: Path) -> dict[Row, list[str]]:
    """The families that share each row."""
    transformers, vllm = read(work, "transformers"), read(work, "vllm")
    rows: dict[Row, list[str]] = defaultdict(list)
    for kind, title in KINDS.items():
        for name, verdicts in sorted(transformers.items()):
            if verdicts["kind"] == kind:
                rows[title, cell(verdicts), cell(vllm[name]), ""].append(name)
    for name, verdicts in read(work, "llama_cpp").items():
        rows["GGUF", "", "", cell(verdicts)].append(name)
    return rows


def render(rows: dict[Row, list[str]]) -> str:
    titles = [*KINDS.values(), "GGUF"]
    lines = []
    for row in sorted(rows, key=lambda row: (titles.index(row[0]), -len(rows[row]))):
        names = ", ".join(rows[row])
        if row == ("GGUF", "", "", "yes"):
            names = f"{OTHERS}: {len(rows[row])} architectures"
        lines.append(f"| {' | '.join([row[0], names, *row[1:]])} |\n")
    return HEADING + "".join(lines)


def misplaced(rows: dict[Row, list[str]], table: str) -> list[str]:
    listed = {}
    for line in table.removeprefix(HEADING).splitlines():
        kind, names, *cells = (text.strip() for text in line.strip("|").split("|"))
        for name in names.split(":")[0].split(", "):
            listed[kind, name] = (kind, *cells)
    return [
        f"{name} now has {' | '.join(filter(None, row))}"
        for row, names in rows.items()
        for name in names
        if listed.get((row[0], name), listed.get((row[0], OTHERS))) != row
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path, help="the folder with the verdicts")
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    options = parser.parse_args()
    before, _, rest = PAGE.read_text().partition(START)
    table, _, after = rest.partition(END)
    rows = gather(options.work)
    if not options.check:
        PAGE.write_text(f"{before}{START}\n{render(rows)}\n{END}{after}")
        return 0
    faults = misplaced(rows, table.strip() + "\n")
    for fault in faults:
        print(f"{PAGE.name} is out of date: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
