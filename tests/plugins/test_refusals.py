"""Settings that are refused before launch, and Lightning's names for the devices."""

from pathlib import Path

import pytest
from support import toy

from tftexp.runner.launch.config import DDPConfig

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("+trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("traner.max_epochs=3", "Did you mean trainer.max_epochs?"),
        ("trainer.batch_size=3", "Did you mean data.batch_size?"),
        ("+ddp.nprocs=3", "Did you mean ddp.nproc?"),
        ("+task.objectve=wql", "Did you mean task.objective?"),
        ("-m model.hiden_size=8", "Did you mean model.hidden_size?"),
        ("-m model.hiden_size=choice(8,16)", "Did you mean model.hidden_size?"),
        ("-m +model.hiden_size=8,16", "Did you mean model.hidden_size?"),
        ("-m +hydra.sweeper.params={model.dropuot:'interval(0,0.5)'}", "Did you mean model.dropout?"),
        ("-m hydra.sweeper.n_trails=3", "Did you mean hydra.sweeper.n_trials?"),
        ("-m +hydra.sweeper.n_trails=3", "Did you mean hydra.sweeper.n_trials?"),
        ("-m model.search.n_trails=3", "Did you mean model.search.n_trials?"),
        ("-m finish.ensemble=0", "finish.ensemble=0"),
        ("-m finish.format=xlsx", "Use csv or parquet"),
        ("data.horizon=5001", "limit of 5,000 steps"),
        ("-m model.max_encoder_length=24,10001", "Use 1 to 10000"),
        ("-m ddp.start=cold", "ddp.start=cold is not possible"),
        ("-m ddp.nproc=1,2", "cannot be searched"),
        ("-m trainer.devices=1,2", "trainer.devices holds for a whole sweep"),
        ("-m hydra.sweeper.n_trials=0", "n_trials=0 is not possible"),
        ("-m hydra.sweeper.direction=[minimize,minimize] hydra/sweeper/pruner=median", "cannot prune"),
        ("-m task=nowhere.py:train", "Cannot load the task"),
        ("trainer.strategy=fsdp", "each holds the whole model"),
        ("trainer.accelerator=tpu", "Use auto, cpu, gpu or cuda"),
        ("trainer.devices=0", "trainer.devices=0 is not possible"),
        ("trainer.devices=2 ddp.nproc=4", "trainer.devices=2 and ddp.nproc=4 disagree"),
        ("trainer.devices=[0,1] ddp.nproc=1", "ddp.nproc=1 disagree"),
        ("trainer.devices=[0,1] trainer.accelerator=cpu", "names GPUs"),
        ("trainer.accelerator=gpu ddp.accelerator=cpu", "ddp.accelerator=cpu disagree"),
        ("trainer.accelerator=cpu trainer.precision=16", "needs a GPU"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix(planned, capsys, command, message):
    with pytest.raises(SystemExit) as ended:
        planned(*command.split(), "hydra.sweep.dir=s", multirun=False)
    error = capsys.readouterr().err
    assert ended.value.code in (1, 2) and message in error and "Traceback" not in error
    assert not Path("s").exists()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("trainer.devices=2 trainer.accelerator=cpu trainer.strategy=ddp", DDPConfig(2, "cpu")),
        ("-m trainer.devices=[1,3] trainer.accelerator=gpu", DDPConfig("auto", "cuda", [1, 3])),
        ("trainer.devices='0,' trainer.num_nodes=2", DDPConfig(gpus=[0], nnodes=2)),
        ("trainer.devices=-1 trainer.strategy=ddp_find_unused_parameters_true", DDPConfig()),
        ("trainer.devices=auto trainer.accelerator=auto ddp.nproc=3 ddp.accelerator=cpu", DDPConfig(3, "cpu")),
        ("-m --config-dir=. trainer=mine", DDPConfig(3)),
    ],
)
def test_lightnings_names_for_the_devices_set_the_ddp_group(planned, command, expected):
    Path("trainer").mkdir()
    Path("trainer/mine.yaml").write_text("defaults: [default, _self_]\ndevices: 3")
    planned(*sorted(command.split(), key=lambda word: not word.startswith("-")), multirun=False, check=False)
    assert planned.plan.ddp == expected
    assert planned.plan.is_free("trainer.devices") and not planned.plan.is_free("trainer.max_epochs")


def test_an_objects_target_and_arguments_need_no_plus_even_when_searched(planned):
    Path("model").mkdir()
    Path("model/mine.yaml").write_text("optimizer: adam\nscheduler: null")
    objects = ["model.optimizer._target_=torch.optim.RAdam", "model.scheduler._target_=a.B", "callbacks.x._target_=c.D"]
    searched = ["model.optimizer.eps=1e-6,1e-8", "+hydra.sweeper.params={callbacks.x.n:'choice(3,4)'}"]
    search = planned("--config-dir=.", "model=mine", toy("descend"), *objects, *searched)
    cfg = planned.plan.compose(0, next(search.space.extremes())).cfg
    assert cfg.model == {"optimizer": {"_target_": "torch.optim.RAdam", "eps": 1e-6}, "scheduler": {"_target_": "a.B"}}
    assert cfg.callbacks == {"x": {"_target_": "c.D", "n": 3}}
