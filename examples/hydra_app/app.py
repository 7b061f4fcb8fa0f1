"""Your own Hydra app with tftexp's sweeper and launcher. Copy this folder anywhere.

python app.py       one run, in this process
python app.py -m    a search with pruning, each trial on two ranks
"""

import hydra
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tftexp


@hydra.main(config_path=".", config_name="config")
def main(cfg):
    trial = tftexp.current_trial()
    torch.manual_seed(trial.seed)  # Ranks start seeded, but a run without -m does not.
    images, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(images / 16).float().to(trial.device), torch.tensor(labels).to(trial.device))
    train = trial.shard(DataLoader(TensorDataset(*digits[:1400]), cfg.batch_size, shuffle=True))
    model = trial.wrap(nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), cfg.learning_rate)
    held_out, truth = digits[1400 + trial.rank :: trial.world_size]
    for epoch in range(cfg.epochs):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        loss = trial.report(nn.functional.cross_entropy(model(held_out), truth), step=epoch, weight=len(truth))
    print(f"Validation loss {loss:.4f}")
    return loss


if __name__ == "__main__":
    main()
