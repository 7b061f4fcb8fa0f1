"""Several drivers on one study.

    python benchmarks/several_drivers.py drill --storage URL    kill and suspend three drivers at random moments
    python benchmarks/several_drivers.py scaling --storage URL  trials an hour of a task that sleeps
    python benchmarks/several_drivers.py large [--storage URL]  what a trial costs the driver once there are many

The drill exits with 0 only if every trial ended exactly once, and one model was published.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from datetime import datetime
from pathlib import Path

import optuna
import psutil
import sqlalchemy
from optuna.storages._rdb import models
from saving import record

import tftexp

TRAIN = [sys.executable, Path(__file__).parents[1] / "train.py", "-m", "hydra.sweeper.join=true", "ddp.nproc=1"]
SPACE = {name: optuna.distributions.FloatDistribution(0, 1) for name in "xyz"}
FORECASTER = [
    *("data.path=../table.csv", "data.target=units", "data.horizon=7", "model.hidden_size=8"),
    *("model.learning_rate=tag(log,interval(1e-4,0.05))", "trainer.max_epochs=6", "trainer.limit_train_batches=20"),
    *("finish.challengers=[]", "finish.untuned=false", "finish.register=drill"),
]


def sleep(cfg, trial):
    for step in range(3):
        time.sleep(cfg.seconds / 3)
        trial.report(cfg.x, step)
    return cfg.x


class Publishing(tftexp.Task):
    """It sleeps from checkpoint to checkpoint, and its model is the best trial's checkpoint."""

    def __call__(self, cfg, trial):
        checkpoint = trial.checkpoint_dir / "step"
        for step in range(int(checkpoint.read_text()) if checkpoint.exists() else 0, 8):
            time.sleep(1)
            trial.report(cfg.x + 1 / (1 + step), step)
            checkpoint.with_suffix(".new").write_text(str(step + 1))
            checkpoint.with_suffix(".new").replace(checkpoint)
        return cfg.x

    def finish(self, cfg, sweep):
        from mlflow import MlflowClient

        uri, run = sweep.mlflow_run
        client = MlflowClient(uri)
        if not client.search_registered_models():
            client.create_registered_model("drill")
        client.create_model_version("drill", str(sweep.best[0].dir / "checkpoints"), run)
        return {}


def command(storage, home, *overrides):
    where = [f"hydra.sweeper.storage='{storage}'", f"hydra.sweeper.study_name={home.name}", "hydra.sweep.dir=sweep"]
    return [*TRAIN, *where, *overrides]


def start(words, home):
    with (home / "drivers.log").open("a") as log:
        return subprocess.Popen(words, cwd=home, stdout=log, stderr=log, start_new_session=True)


def new_home(scratch):
    (home := scratch / uuid.uuid4().hex[:8]).mkdir()
    return home


def signal_all(processes, signum):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signum)


def has_joined(driver):
    """A fault in a driver that is still importing would test nothing."""
    with contextlib.suppress(psutil.Error):
        return any(one.status == psutil.CONN_ESTABLISHED for one in psutil.Process(driver.pid).net_connections("tcp"))
    return False


def disturb(words, home, faults, options, chance):
    """Run three drivers to the sweep's end. One that is killed is started again, and one that is suspended wakes."""
    drivers, asleep = [start(words, home) for _ in range(3)], {}
    next_fault = time.monotonic() + options.every
    while running := [driver for driver in drivers if driver.poll() is None]:
        time.sleep(0.25)
        for driver in [driver for driver, (until, _) in asleep.items() if until < time.monotonic()]:
            signal_all(asleep.pop(driver)[1], signal.SIGCONT)
        is_due = time.monotonic() > next_fault and faults.total() < options.faults
        if is_due and (awake := [driver for driver in running if driver not in asleep and has_joined(driver)]):
            victim, kind = chance.choice(awake), chance.choice(["killed", "suspended", "suspended with its ranks"])
            process = psutil.Process(victim.pid)
            if kind == "killed":
                victim.kill()
                victim.wait()
                drivers[drivers.index(victim)] = start(words, home)
            else:
                stopped = [process, *(process.children(recursive=True) if "ranks" in kind else ())]
                signal_all(stopped, signal.SIGSTOP)
                asleep[victim] = (time.monotonic() + chance.uniform(0.2, 2.5) * options.lease, stopped)
            faults[kind] += 1
            next_fault = time.monotonic() + chance.uniform(0.2, 1.8) * options.every
    return sum(driver.returncode != 0 for driver in drivers)


def drill(options, scratch):
    from fault_drill import write_table
    from mlflow import MlflowClient

    write_table(scratch / "table.csv")
    task = FORECASTER if options.forecaster else [f"task={Path(__file__).absolute()}:Publishing", "+x=interval(0,1)"]
    faults, chance, is_sound = Counter(), random.Random(options.seed), True
    while faults.total() < options.faults:
        home, before = new_home(scratch), faults.copy()
        budget = [f"hydra.sweeper.n_trials={options.trials}", f"hydra.sweeper.lease={options.lease}"]
        failed = disturb(command(options.storage, home, *task, *budget), home, faults, options, chance)
        trials = optuna.load_study(study_name=home.name, storage=options.storage).trials
        log, client = (home / "sweep/sweep.log").read_text(), MlflowClient(f"sqlite:///{home}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("tftexp").experiment_id])
        endings = Counter(re.findall(r"Trial (\d+) (?:complete|pruned|failed)", log))
        found = {
            "drivers_that_failed": failed,
            "trials": len(trials),
            "trials_with_a_result": sum(trial.state.name in ("COMPLETE", "PRUNED") for trial in trials),
            "trials_ended_twice": sum(count > 1 for count in endings.values()),
            "trial_folders": sum(path.name[0].isdigit() for path in (home / "sweep").iterdir()),
            "parent_runs": sum("mlflow.parentRunId" not in run.data.tags for run in runs),
            "finished_runs": sum(run.info.status == "FINISHED" for run in runs),
            "published_models": len(client.search_model_versions()),
        }
        is_sound &= list(found.values()) == [0, *[options.trials] * 2, 0, options.trials, 1, options.trials + 1, 1]
        found |= {"takeovers": log.count("Continuing trial"), "woke_displaced": log.count("It joins again")}
        note("drill", faults=dict(faults - before), **found)
    return is_sound


def scaling(options, scratch):
    """The rate is taken while all drivers work, so it leaves out their start and the sweep's last round."""
    for count in options.drivers:
        home, task = new_home(scratch), [f"task={Path(__file__).absolute()}:sleep", f"+seconds={options.seconds}"]
        budget = ["+x=interval(0,1)", "hydra/sweeper/pruner=none", "hydra.sweeper.n_trials=100000"]
        drivers = [start(command(options.storage, home, *task, *budget), home) for _ in range(count)]
        try:
            while (rate := steady_rate(options, home, count)) is None:
                assert all(driver.poll() is None for driver in drivers), (home / "drivers.log").read_text()
                time.sleep(2)
        finally:
            for driver in drivers:
                driver.kill()
                driver.wait()
        ideal = count * 3600 / options.seconds
        note("scaling", drivers=count, seconds=options.seconds, trials_an_hour=round(rate, 1), of_ideal=rate / ideal)
    return True


def steady_rate(options, home, count):
    """None until each driver has run enough trials since the last of them began."""
    if (home / "sweep/sweep.log").exists() and (home / "sweep/sweep.log").read_text().count(" CPU rank") == count:
        starts = {}
        for trial in optuna.load_study(study_name=home.name, storage=options.storage).trials:
            starts.setdefault(trial.system_attrs["tftexp:driver"], []).append(trial.datetime_start.timestamp())
        all_began = max((times[0] for times in starts.values()), default=0)
        later = [[moment for moment in times if moment >= all_began] for times in starts.values()]
        if len(later) == count and min(map(len, later)) > options.rounds:
            return sum(3600 * (len(times) - 1) / (times[-1] - times[0]) for times in later)
    return None


def fill(url, name, size):
    """Complete trials with three reports each, straight into Optuna's tables. `add_trial` would take minutes."""
    storage, chance, now = optuna.storages.RDBStorage(url), random.Random(0), datetime.now()
    study_id = storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], name)
    text = optuna.distributions.distribution_to_json(SPACE["x"])
    with storage.engine.begin() as connection:

        def insert(model, rows):
            connection.execute(sqlalchemy.insert(model), rows)

        trial = {"study_id": study_id, "state": "COMPLETE", "datetime_start": now, "datetime_complete": now}
        insert(models.TrialModel, [{"number": number, **trial} for number in range(size)])
        ids = connection.scalars(sqlalchemy.select(models.TrialModel.trial_id).filter_by(study_id=study_id)).all()
        drawn = [(one, key, chance.random()) for one in ids for key in SPACE]
        values = [(one, value) for one, key, value in drawn if key == "x"]
        params = [{"trial_id": one, "param_name": key, "param_value": value} for one, key, value in drawn]
        insert(models.TrialParamModel, [{**row, "distribution_json": text} for row in params])
        final = [{"trial_id": one, "objective": 0, "value": value, "value_type": "FINITE"} for one, value in values]
        insert(models.TrialValueModel, final)
        curves = [{"trial_id": one, "step": n, "intermediate_value": value} for one, value in values for n in range(3)]
        insert(models.TrialIntermediateValueModel, [{**row, "intermediate_value_type": "FINITE"} for row in curves])


def large(options, scratch):
    """The study is filled directly. Then one driver joins it and runs real trials that take no time."""
    for size in options.sizes:
        home, marks = new_home(scratch), []
        storage = options.storage or f"sqlite:///{home}/study.db"
        fill(storage, home.name, size)
        began = time.perf_counter()
        tftexp.tune(
            sleep,
            SPACE,
            config={"seconds": 0},
            n_trials=size + options.trials,
            pruner=optuna.pruners.MedianPruner(n_min_trials=5),
            callbacks=[lambda *_, marks=marks: marks.append((time.perf_counter(), time.process_time()))],
            **{"storage": storage, "study_name": home.name, "join": True, "dir": home / "sweep"},
            **{"nproc": 1, "mlflow": False, "verbose": False},
        )
        seconds, cpu = ((last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True))
        engine = optuna.storages.RDBStorage(storage).engine
        with engine.connect() as connection:
            query = "SELECT pg_database_size(current_database())" if options.storage else None
            stored = connection.exec_driver_sql(query).scalar() if query else (home / "study.db").stat().st_size
        costs = {"seconds_a_trial": seconds, "driver_cpu_a_trial": cpu, "seconds_to_first": marks[0][0] - began}
        sizes = {"driver_mb": psutil.Process().memory_info().rss >> 20, "database_mb": stored >> 20}
        note("large", storage=engine.name, trials=size, **costs, **sizes)
    return True


def note(part, **result):
    result = {key: round(value, 3) if isinstance(value, float) else value for key, value in result.items()}
    print(json.dumps(result), flush=True)
    record("several_drivers", part=part, load=round(os.getloadavg()[1], 1), **result)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["drill", "scaling", "large"])
    parser.add_argument("--storage", help="a PostgreSQL URL")
    parser.add_argument("--dir", type=Path, help="keep the sweeps here")
    parser.add_argument("--trials", type=int, default=30, help="drill, large: to run in each sweep")
    parser.add_argument("--forecaster", action="store_true", help="drill: train a TFT, and not a task that sleeps")
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--every", type=float, default=12, help="mean seconds between faults")
    parser.add_argument("--lease", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drivers", type=int, nargs="+", default=[1, 2, 4, 16])
    parser.add_argument("--seconds", type=float, default=30, help="scaling: how long a trial sleeps")
    parser.add_argument("--rounds", type=int, default=3, help="scaling: the trials of each driver that are timed")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    options = parser.parse_args()
    if options.part != "large" and not options.storage:
        parser.error("give --storage")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.dir or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return int(not globals()[options.part](options, folder))


if __name__ == "__main__":
    sys.exit(main())
