"""Test scores and whole-command wall time of a sweep on each reference data set.

    python benchmarks/accuracy.py [--template thorough] [--data FOLDER] [SET ...]

FOLDER holds the files that sets.py names. The built-in sets need none.
"""

import argparse
import json
from pathlib import Path

from saving import record
from sets import BUILT_IN, SETS, data_overrides, sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=BUILT_IN, help=", ".join(SETS))
    parser.add_argument("--template", help="such as thorough; by default, the default sweep")
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    for name in options.sets:
        found = sweep(
            [*([f"template={options.template}"] if options.template else []), *data_overrides(name, options.data)]
        )
        record("accuracy", set=name, template=options.template, **found)
        print(name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
