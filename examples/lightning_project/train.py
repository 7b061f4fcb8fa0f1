"""A Hydra and Lightning project of the usual kind, whose Python knows nothing of tftexp. Copy this folder anywhere.

python train.py                                    one run with Lightning's Trainer
python train.py -m search=optuna                   a search with pruning, each trial on all ranks
python train.py -m search=optuna trainer=stock     the same with Lightning's own Trainer and tftexp.PruningCallback
"""

import hydra
import lightning  # noqa: F401  The ranks start sooner with what the app has imported.
from hydra.utils import instantiate


@hydra.main(
    config_path="configs", config_name="train", execution_whitelist=["digits.*", "lightning.*", "tftexp.*", "torch.*"]
)
def main(cfg):
    data, model = instantiate(cfg.data), instantiate(cfg.model)
    callbacks = [instantiate(node) for node in cfg.callbacks.values()]
    trainer = instantiate(cfg.trainer, callbacks=callbacks)
    trainer.fit(model, datamodule=data)
    trainer.validate(model, datamodule=data, ckpt_path=trainer.checkpoint_callback.best_model_path, weights_only=False)
    return trainer.callback_metrics["val/accuracy"].item()


if __name__ == "__main__":
    main()
