"""An environment with what a requirements file asks for and nothing else, made of links to this one's packages."""

import importlib.metadata
import venv

from packaging.requirements import Requirement


def clean_install(requirements, folder):
    """Return its folder of programs."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for distribution in _needed(requirements.read_text().split()):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))
        for script in distribution.entry_points.select(group="console_scripts"):
            code = f"import pkgutil, sys; sys.exit(pkgutil.resolve_name({script.value!r})())"
            (folder / "bin" / script.name).write_text(f"#!{folder}/bin/python\nif __name__ == '__main__': {code}\n")
            (folder / "bin" / script.name).chmod(0o755)
    return folder / "bin"


def _needed(lines):
    waiting, seen, needed = list(map(Requirement, lines)), set(), {}
    while waiting:
        if (wanted := waiting.pop()) not in seen:
            seen.add(wanted)
            distribution = importlib.metadata.distribution(wanted.name)
            assert wanted.specifier.contains(distribution.version, prereleases=True), wanted
            needed[distribution.name] = distribution
            for further in map(Requirement, distribution.requires or ()):
                if not further.marker or any(
                    further.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)
                ):
                    waiting.append(further)
    return needed.values()
