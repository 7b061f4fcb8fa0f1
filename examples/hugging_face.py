"""Tune with Hugging Face's Trainer, which joins the trial's ranks and divides the data by itself.

python examples/hugging_face.py          (needs: pip install transformers accelerate)
"""

import torch
import transformers

import tftexp


class Report(transformers.TrainerCallback):
    def on_evaluate(self, args, state, control, metrics, **kwargs):
        tftexp.current_trial().report(metrics["eval_loss"], step=state.global_step)

    def on_log(self, args, state, control, logs, **kwargs):
        tftexp.current_trial().log(logs, step=state.global_step)


def task(cfg, trial):
    # Invented sentences, whose label is whether they begin with a low token.
    tokens = torch.randint(8, (160, 4))
    rows = [{"input_ids": row, "labels": int(row[0] < 4)} for row in tokens]
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=8, **size))
    arguments = transformers.TrainingArguments(
        output_dir=trial.checkpoint_dir,
        learning_rate=cfg.learning_rate,
        num_train_epochs=3,
        per_device_train_batch_size=8,
        eval_strategy="epoch",
        use_cpu=trial.device.type == "cpu",
        average_tokens_across_devices=False,  # This model counts no tokens, so its loss would be doubled.
        report_to="none",
    )
    transformers.Trainer(
        model, arguments, train_dataset=rows[:128], eval_dataset=rows[128:], callbacks=[Report()]
    ).train()


if __name__ == "__main__":
    space = {"learning_rate": "tag(log, interval(1e-4, 3e-2))"}
    study = tftexp.tune(task, space, n_trials=4, nproc=2, dir="runs/hugging_face")
    print(f"Best validation loss: {study.best_value:.4f}")
