apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorops
spec:
  # An old pod goes first: its successor may need the very GPU that it holds.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          env:
            - {name: TENSOROPS_DEVICE, value: cuda}
          resources:
            requests: {memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
