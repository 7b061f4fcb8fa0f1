"""Download into .whl the wheels that `make gpu-check` needs on an offline GPU host: `make gpu-bundle`.

The host has the packages in HOST, and what they require. The wheels have the versions that are installed here.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).absolute().parents[1]
HOST = ("torch", "lightning", "pandas", "pyarrow", "scikit-learn", "pytest")
# The full MLflow adds a server and its UI, which alone would exceed the limit. Its SQL store needs only alembic.
# The check draws no chart.
REPLACED = {"mlflow": ("mlflow-skinny", "alembic"), "matplotlib": ()}
WANTED = ("tftexp", "hypothesis", "pytest-timeout")
LIMIT_MIB = 60
GLIBC_VERSIONS = range(17, 32)


def with_requirements(names: Iterable[str], python: str) -> set[str]:
    found: set[tuple[str, str]] = set()
    waiting = [Requirement(name) for name in names]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name in REPLACED:
            waiting += map(Requirement, REPLACED[name])
            continue
        for extra in {extra for extra in ("", *requirement.extras) if (name, extra) not in found}:
            found.add((name, extra))
            there = {"python_version": python, "python_full_version": f"{python}.0", "extra": extra}
            needs = map(Requirement, metadata.requires(name) or ())
            waiting += [one for one in needs if one.marker is None or one.marker.evaluate(there)]
    return {name for name, _ in found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default="3.12", help="the host's version (default: %(default)s)")
    python, bundle = parser.parse_args().python, ROOT / ".whl"
    missing = with_requirements(WANTED, python) - with_requirements(HOST, python) - {"tftexp"}
    pins = [f"{name}=={metadata.version(name)}" for name in sorted({*missing, "setuptools"})]
    platforms = ["manylinux2014", "manylinux1", *(f"manylinux_2_{minor}" for minor in GLIBC_VERSIONS)]
    target = [f"--python-version={python}", *(f"--platform={name}_x86_64" for name in platforms)]
    shutil.rmtree(bundle, ignore_errors=True)
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "-d", bundle]
    subprocess.run([*download, *target, *pins], check=True)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
    size = sum(path.stat().st_size for path in [*bundle.iterdir(), *(ROOT / name for name in tracked)]) / 2**20
    print(f"{len(pins)} wheels in {bundle}. With the checkout, they take {size:.1f} MiB.")
    if size > LIMIT_MIB:
        sys.exit(f"That is over {LIMIT_MIB} MiB.")


if __name__ == "__main__":
    main()
