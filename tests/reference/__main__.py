"""Checks or writes tests/data/hashes.tsv and tests/data/family.tsv."""

import argparse
import difflib
import sys

from . import family_table, hashes_table, vectors
from .data import DATA, Row


def to_text(rows: list[Row]) -> str:
    return "".join("\t".join(row) + "\n" for row in rows)


def committed_text(name: str) -> str:
    path = DATA / name
    return path.read_bytes().decode() if path.exists() else ""


def check_reference() -> None:
    """Exits unless the reference reproduces the vectors of other software."""
    results = [*vectors.compare_codecs(), *vectors.compare_blocks()]
    failures = [f"The reference does not reproduce {path}." for path, ok in results if not ok]
    if failures:
        sys.exit("\n".join(failures))
    print(f"The reference reproduces {len(results)} files of conformance vectors.")


def check_tables(tables: dict[str, list[Row]]) -> None:
    differences: list[str] = []
    for name, rows in tables.items():
        committed, generated = committed_text(name), to_text(rows)
        differences += difflib.unified_diff(
            committed.splitlines(keepends=True),
            generated.splitlines(keepends=True),
            f"committed {name}",
            f"generated {name}",
            n=0,
        )
        if committed == generated:
            print(f"All {len(rows) - 1} rows of {name} match.")
    if differences:
        sys.exit("".join(differences))


def write_tables(tables: dict[str, list[Row]]) -> None:
    committed = [tuple(line.split("\t")) for line in committed_text("family.tsv").splitlines()]
    if contradicted := family_table.contradicted_rows(committed, tables["family.tsv"]):
        sys.exit(
            f"{to_text(contradicted)}Nothing was written: a peer confirmed these rows of "
            "family.tsv, and the reference now gives other bytes."
        )
    for name, rows in tables.items():
        (DATA / name).write_bytes(to_text(rows).encode())
        print(f"Wrote {len(rows) - 1} rows to {name}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tests.reference", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--check", action="store_true", help="fail if either table differs")
    mode.add_argument("--write", action="store_true", help="write both tables")
    arguments = parser.parse_args()

    check_reference()
    tables = {"hashes.tsv": list(hashes_table.rows()), "family.tsv": list(family_table.rows())}
    if arguments.write:
        write_tables(tables)
    else:
        check_tables(tables)


if __name__ == "__main__":
    main()
