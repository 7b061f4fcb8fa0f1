# Where runs are recorded. `tftexp ui` shows them.
defaults: [base_mlflow, _self_]

enabled: true
tracking_uri: null   # null is MLFLOW_TRACKING_URI if that is set, or else mlflow.db in the working folder
experiment: tftexp   # the MLflow experiment that holds the runs
# Where a new experiment keeps its files. Null is the server's choice, or mlartifacts/ beside a SQLite store.
artifact_location: null
log_checkpoint: true # add the best trial's checkpoint to the sweep's run, for a task of your own
