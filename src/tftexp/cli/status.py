"""`tftexp status`: the state of a sweep, or a comparison of several."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tftexp.errors import InputError
from tftexp.runner.sweep.status import Status, find_sweeps, read_status
from tftexp.text import duration, format_params, format_value, printable

_WORDS = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp status", description="Show a running, interrupted or finished sweep or run. It changes nothing."
    )
    parser.add_argument("dirs", metavar="DIR", nargs="+", type=Path, help="a sweep's folder; several are compared")
    found = []
    for given in parser.parse_args(arguments).dirs:
        try:
            found += [read_status(folder) for folder in find_sweeps(given)]
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or given}: {error.strerror}.") from error
        except InputError:
            raise
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(f"The results in {given} are damaged ({error}). Delete the file, and resume.") from error
    print(printable("\n".join(_describe(found[0]) if len(found) == 1 else _compare(found))))
    return 0


def _describe(status: Status) -> list[str]:
    counts = Counter(_WORDS.get(trial.state, trial.state.lower()) for trial in status.trials)
    lines = [f"{status.dir}: {status.state}"]
    if status.trials:
        lines += [f"Trials: {_progress(status)} ({', '.join(f'{n} {state}' for state, n in counts.items())})", ""]
        rows = [
            [
                *(trial.number, _WORDS.get(trial.state, trial.state.lower()), trial.value, trial.last_step),
                *(None if trial.seconds is None else duration(trial.seconds), format_params(trial.params)),
            ]
            for trial in status.trials
        ]
        lines += [*_table(["trial", "state", "value", "epoch", "time", "parameters"], rows), ""]
    if status.best_value is not None:
        best = f"Best: trial {status.best_trial}, value {format_value(status.best_value)}"
        if status.settings:
            first = status.settings[0]
            spread = f", std {format_value(float(first['std']))}" if first["std"] else ""
            best = f"Best setting: mean {format_value(status.best_value)}{spread}, of trials {first['trials']}"
        lines.append(f"{best}  {format_params(status.best_params)}".rstrip())
    if scores := _test_scores(status):
        lines.append(f"Test: {format_params(scores)}")
    if status.state in ("interrupted", "failed"):
        lines.append(f"No process is running it. See {status.dir / 'sweep.log'}; the same command resumes it.")
    return lines


def _compare(found: Sequence[Status]) -> list[str]:
    scores = [_test_scores(status) for status in found]
    names = list(dict.fromkeys(name for each in scores for name in each))
    rows = [
        [s.dir, s.state, _progress(s), s.best_value, *map(test.get, names), format_params(s.best_params)]
        for s, test in zip(found, scores, strict=True)
    ]
    return _table(["folder", "state", "trials", "best value", *(f"test {n}" for n in names), "best parameters"], rows)


def _progress(status: Status) -> str:
    ended = sum(trial.state in _WORDS for trial in status.trials)
    return f"{ended} of {status.n_trials}" if (status.n_trials or 0) > ended else str(ended)


def _test_scores(status: Status) -> dict[str, float]:
    test = status.summary.get("test")
    return {name: value for name, value in test.items() if isinstance(value, float)} if isinstance(test, dict) else {}


def _table(header: list[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [header, *(["-" if cell is None else format_value(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
