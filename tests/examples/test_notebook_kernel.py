"""The example notebook, and then further cells, in one live Jupyter kernel."""

import os
import queue

import nbformat
import psutil
import pytest
from jupyter_client import KernelManager
from support import ROOT, wait_for

pytestmark = pytest.mark.slow


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        self.manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json"))
        self.manager.start_kernel(cwd=folder, env={**os.environ, "IPYTHONDIR": str(folder / "ipython")})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def run(self, code, interrupt_at=None):
        """What the cell shows, errors included. With `interrupt_at`, press the button once that text has appeared."""
        request, shown = self.client.execute(code, stop_on_error=False), ""
        while True:
            try:
                message = self.client.get_iopub_msg(timeout=200)
            except queue.Empty:
                pytest.fail(f"The cell went silent after: {shown}")
            content = message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if content.get("execution_state") == "idle":
                return shown
            shown += content.get("text", "") + content.get("data", {}).get("text/plain", "")
            if message["msg_type"] == "error":
                shown += f"\nRAISED {content['ename']}: {content['evalue']}"
            if interrupt_at is not None and interrupt_at in shown:
                self.manager.interrupt_kernel()
                interrupt_at = None


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("nb"))
    try:
        notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
        kernel.shown = [kernel.run(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)


def test_the_notebook_runs_and_shows_progress(kernel):
    assert "RAISED" not in "".join(kernel.shown), kernel.shown
    *_, single, search = kernel.shown
    assert "torch.Size([20, 4])" in single and "rank 1 on" in single
    assert "Trial 0 complete" in search and "Trial 1 complete" in search


def test_the_model_handed_back_is_the_one_that_was_kept(kernel):
    shown = kernel.run("""
import glob, lightning.pytorch as pl
(path,) = glob.glob("runs/*/checkpoints/best.ckpt")
kept = torch.load(path, weights_only=False)["callbacks"]["tftexp"]["best_value"]
score = pl.Trainer(logger=False, enable_progress_bar=False).validate(model, val_loader, verbose=False)[0]["val_loss"]
print("agrees", abs(score / kept - 1) < 1e-5)
""")
    assert "agrees True" in shown, shown


def test_the_button_interrupts_and_a_cells_class_comes_back_trained(kernel):
    code = """
import itertools, time

class Slope(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, x):
        time.sleep(pause)
        return (self.value - x).square().mean()

    def validation_step(self, x):
        self.log("val_loss", (self.value - x).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.25)

def fit(cfg, trial):
    module, points = Slope(), torch.utils.data.DataLoader(torch.arange(7.0), 7)
    trial.trainer(max_epochs=epochs).fit(module, points, points)
    return module

slope = tftexp.run(fit, nproc=2, mlflow={"enabled": False})
print("trained", isinstance(slope, Slope), round(slope.value.item(), 3))
"""
    setup = "import lightning.pytorch as pl\npause, epochs = "
    shown = kernel.run(f"{setup}0.2, 10**6{code}", interrupt_at="epoch")
    assert "RAISED KeyboardInterrupt" in shown, shown
    process = psutil.Process(kernel.manager.provisioner.pid)
    wait_for(lambda: not process.children(recursive=True), "the ranks to end", timeout=30)
    shown = kernel.run(f"{setup}0, 20{code}")
    assert "trained True 3.0" in shown, shown


def test_the_drop_in_works_in_the_kernel(kernel):
    shown = kernel.run("""
study = tftexp.optimize_hyperparameters(
    train_loader, val_loader, "models", max_epochs=1, n_trials=1, hidden_size_range=(8, 8),
    use_learning_rate_finder=False, trainer_kwargs={"devices": 2, "limit_train_batches": 2},
)
print("ranks", study.best_trial.user_attrs["world_size"])
""")
    assert "ranks 2" in shown, shown
