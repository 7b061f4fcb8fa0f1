import functools
import threading

import pytest
import torch

import tftexp
from tftexp.runner.ipc import pickling


def test_the_part_that_cannot_be_pickled_is_named_with_the_reason_before_launch(tmp_path):
    (tmp_path / "rows.txt").write_text("1")
    with (tmp_path / "rows.txt").open() as rows:

        class Reader:
            def __init__(self):
                self.source = rows

        reader, lock = Reader(), threading.Lock()
        cases = [
            (lambda cfg, trial: rows.read(), {}, r"^task cannot be sent.*an open file \(.*rows.txt\)"),
            (lambda cfg, trial: reader, {}, "^task cannot be sent.*an open file"),
            (functools.partial(max, key=lock), {}, "^task cannot be sent.*lock"),
            (lambda cfg, trial: 0, {"rows": rows}, "^config cannot be sent.*an open file"),
        ]
        for task, config, message in cases:
            with pytest.raises(tftexp.InputError, match=message):
                tftexp.tune(task, config=config, dir="never")
    assert not (tmp_path / "never").exists()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_cuda_tensor_is_refused_in_a_task_and_moved_in_a_result():
    weights = torch.ones(2, device="cuda")
    with pytest.raises(tftexp.InputError, match=r"^task cannot be sent.*a tensor on cuda:0"):
        tftexp.run(lambda cfg, trial: weights.sum())
    result = pickling.unpack(pickling.pack({"model": torch.nn.Linear(1, 1).cuda()}, move_to_cpu=True))
    assert result["model"].weight.device.type == "cpu"


def test_an_object_that_two_parts_share_is_still_shared_after_unpacking():
    shared = [1]
    found = pickling.unpack(pickling.pack({"task": lambda: shared, "config": {"list": shared}}))
    assert found["task"]() is found["config"]["list"]


@pytest.mark.slow
def test_run_hands_back_any_result_and_ranks_share_values_exactly():
    class Net(torch.nn.Linear):
        pass

    def task(cfg, trial):
        hits, count = [(7, 49), (93, 301), (0, 0)][trial.rank]
        return {
            "net": Net(1, 1),
            "accuracy": trial.mean(torch.tensor(hits) / count, weight=count),
            "global": trial.mean(0.1),
            "from rank 0": trial.mean(0.3 if trial.rank == 0 else None),
            "rows": trial.gather(torch.full((2 - trial.rank, 2), trial.rank)).tolist(),
            "object": cfg.things.tensor.sum().item(),
        }

    result = tftexp.run(task, config={"things": {"tensor": torch.ones(3)}}, nproc=3, mlflow={"enabled": False})
    assert type(result.pop("net")) is Net
    expected = {"accuracy": 100 / 350, "global": 0.1, "from rank 0": 0.3, "rows": [[0, 0], [0, 0], [1, 1]], "object": 3}
    assert result == expected
