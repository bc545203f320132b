"""Scores `provision explain` on a folder of labelled reports.

Each case is a folder with `report.txt` and `case.toml`. The latter gives `cause`, and may give
`also_plausible`. The cause "none" marks a harmless report, and "unknown" one that is not scored.
"""

import argparse
import sys
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.core import files
from provisioner.explain.suspects import explain_text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder
    cases = sorted(folder.glob("*/case.toml"))
    if not cases:
        parser.error(f"{folder} holds no */case.toml")
    catalog = Catalog()
    first: list[bool] = []
    exact: list[bool] = []
    among_three: list[bool] = []
    quiet: list[bool] = []
    for path in cases:
        case = files.read_toml(path)
        cause = case["cause"]
        findings = explain_text(files.read_text(path.with_name("report.txt")), catalog)
        suspects = [finding.cause for finding in findings if finding.severity != "info"]
        good = True
        if cause == "none":
            quiet.append(good := not suspects)
        elif cause != "unknown":
            first.append(bool(suspects) and suspects[0] in (cause, *case.get("also_plausible", ())))
            exact.append(suspects[:1] == [cause])
            among_three.append(cause in suspects[:3])
            good = first[-1] and among_three[-1]
        print(f"{'ok' if good else 'MISS':4}  {path.parent.name:28}  {cause:24}  {', '.join(suspects[:3])}")
    print()
    for title, results in (
        ("first suspect is the label or also plausible", first),
        ("first suspect is the label", exact),
        ("label is among the first three", among_three),
        ("harmless reports with no error or warning", quiet),
    ):
        print(f"{sum(results):3} of {len(results):<3} {title}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
