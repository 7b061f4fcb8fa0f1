# The devices of a trial. A rank is one of the processes that train it together.
defaults: [base_ddp, _self_]

nproc: auto          # ranks on each node; auto is one per GPU, or else one per CPU core up to 4
accelerator: auto    # auto, cpu or cuda
gpus: null           # the CUDA devices to use, such as [0,1]; null for all
shards: null         # cut each batch into this many parts, for the same bits on any rank count that divides it
start: warm          # warm forks ranks from a preloaded server; exec starts new interpreters
timeout: 1800.0      # seconds without progress after which a trial counts as hung
check_ranks: true    # fail a trial whose ranks disagree; false for models that differ on purpose

# Several nodes. Under Slurm and Kubeflow, null reads these from the environment. See docs/clusters.md.
nnodes: null         # nodes of one trial
node_rank: null      # this node's number; node 0 drives the sweep
rdzv_endpoint: null  # host:port of node 0
