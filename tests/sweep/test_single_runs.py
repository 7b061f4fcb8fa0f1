import pytest
from support import mlflow_runs

import tftexp

pytestmark = pytest.mark.slow


def test_a_folder_goes_on_with_an_unfinished_run_and_starts_afresh_after_a_finished_one(tmp_path, new_store):
    def task(cfg, trial):
        trial.log({"loss": cfg.loss}, step=0)
        if not (trial.dir / "tried").exists():
            (trial.dir / "tried").touch()
            raise ValueError("not yet")
        return cfg.loss

    uri = new_store(tmp_path)
    options = {"dir": "run", "nproc": 1, "mlflow": {"tracking_uri": uri}}
    with pytest.raises(tftexp.SweepError, match="rank 0: ValueError: not yet"):
        tftexp.run(task, config={"loss": 1}, **options)
    assert [tftexp.run(task, config={"loss": loss}, **options) for loss in (1, 2)] == [1, 2]
    found = [(run.data.params["loss"], run.data.metrics["loss"], run.info.status) for run in mlflow_runs(uri)[1]]
    assert sorted(found) == [("1", 1, "FINISHED"), ("2", 2, "FINISHED")]
