apiVersion: apps/v1
kind: Deployment
metadata:
  name: onstage-actor
spec:
  strategy: {type: Recreate} # A rolling update would wait for a spare GPU.
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: actor
          resources:
            requests: {cpu: 4, memory: 16Gi}
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
