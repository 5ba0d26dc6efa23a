apiVersion: batch/v1
kind: Job
metadata:
  name: onstage-learner
spec:
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: learner
          resources:
            requests: {cpu: 4, memory: 16Gi}
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1} # For more, add --learners=N too.
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm # NCCL needs more between GPUs than a container's 64 MB.
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
