"""`trial.trainer`: Lightning's Trainer wired to a trial."""
