"""Imports without cycles, other libraries' private names kept in one module each, and the file names relied on."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import grimp
import torch

import tftexp
from tftexp.runner.rank import collective_log, main, watchdog
from tftexp.runner.rank.group import Group
from tftexp.runner.rank.lightning import loops

SOURCE = Path(tftexp.__file__).parent
PACKAGES = ("runner/rank", "runner/launch", "runner/ipc", "dropin", "forecast/models/tft/fused")
INTERNALS = {"runner/rank/lightning/internals.py", "runner/rank/optional_settings.py"}
# Documented names of the standard library and Hydra, what `RankContext` declares, and a name in users' pickles.
ALLOWED = {"_exit", "_getframe", "_current_frames", "_make", "_target_", "_partial_", "_unwrapped"}
ALLOWED |= {"_helper_state", "_check_weights", "_warn", "_send"}


def test_the_runners_modules_have_no_import_cycle_even_for_the_type_checker():
    graph = grimp.build_graph("tftexp", exclude_type_checking_imports=False, cache_dir=None)
    prefixes = tuple(f"tftexp.{package.replace('/', '.')}." for package in PACKAGES)
    modules = {module for module in graph.modules if module.startswith(prefixes)}
    imports = {module: graph.find_modules_directly_imported_by(module) & modules - {module} for module in modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It raises on a cycle, and names it.
    assert order.index("tftexp.runner.rank.lightning.trainer") < order.index("tftexp.runner.rank.trial")


def private_names(source):
    """Private names that the code imports, spells in a string, or reaches on anything but its own object."""
    nodes = list(ast.walk(ast.parse(source)))
    fragments = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in (node for node in nodes if node not in fragments):
        found = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            found = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            found = [node.attr]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            found = [] if node.value in ("_step", "_epoch") else [str(node.value)]  # The suffixes of logged names.
        yield from (part for name in found for part in name.split(".") if re.match("_[a-zA-Z]", part))


def test_other_libraries_private_names_are_used_in_their_internals_module_only():
    paths = [path for package in PACKAGES for path in (SOURCE / package).rglob("*.py")]
    found = {str(path.relative_to(SOURCE)): set(private_names(path.read_text())) - ALLOWED for path in paths}
    assert {name: names for name, names in found.items() if names and name not in INTERNALS} == {}
    assert all(found[name] for name in INTERNALS)


def test_the_watchdog_recognises_the_files_in_which_a_rank_waits_for_others():
    waiting = [Group.exchange, collective_log.CollectiveLog.note, torch.distributed.all_reduce.__wrapped__]
    waiting.append(torch.nn.parallel.DistributedDataParallel.forward)
    assert all(watchdog.is_collective(function.__code__.co_filename) for function in waiting)
    assert not any(watchdog.is_collective(file) for file in (loops.__file__, torch.nn.__file__, __file__))


def line_seen_through(*files, task_caller=None):
    """What `user_line` gives under a stack of calls from these files, outermost first."""
    inner = lambda: collective_log.user_line(sys._getframe(1))  # noqa: E731
    for file in reversed(files):
        inner = eval(compile("lambda: inner()", str(file), "eval"), {"inner": inner})
        inner.__code__ = inner.__code__.replace(co_name=str(file))  # Otherwise the code objects compare equal.
        if file == task_caller:
            collective_log.calls_the_task(inner)
    return inner()


def test_a_collective_is_attributed_to_the_users_line_or_else_the_built_in_tasks():
    library, task = (loops.__file__, torch.nn.__file__), SOURCE / "dropin/task.py"
    assert line_seen_through(main.__file__, "/home/me/task.py", *library) == "/home/me/task.py:1"
    assert line_seen_through(main.__file__, task, *library, task_caller=main.__file__) == f"{task}:1"
    assert main._call_task.__code__ in collective_log._task_callers
