# A sweep with each trial on all GPUs of two pods, for Kubeflow Trainer 2. No real cluster has run it.
#
#   kubectl apply -f multirun_templates/kubeflow.yml
#
# First name an image that has tftexp, and a ReadWriteMany claim that holds your table.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: tftexp
spec:
  mlPolicy:
    numNodes: 1
    torch: {}  # It gives each pod the PET_ variables, from which tftexp reads the nodes.
  template:
    spec:
      failurePolicy:
        maxRestarts: 10  # When one pod is lost, all start again, and the sweep resumes.
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                    - name: node
                      image: registry.example.com/tftexp:latest
                      workingDir: /shared
                      volumeMounts:
                        - {name: shared, mountPath: /shared}
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - name: shared
                      persistentVolumeClaim: {claimName: tftexp}
                    - name: shm  # A container's own 64 MB are too little for NCCL.
                      emptyDir: {medium: Memory}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: sales
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: tftexp
  trainer:
    numNodes: 2
    # Not torchrun: tftexp starts the ranks of each trial itself.
    command: [tftexp, train, -m]
    args:
      - hydra.sweep.dir=multirun/sales
      - data.path=sales.csv
      - data.target=units
      - data.horizon=14
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 4
        cpu: 32
