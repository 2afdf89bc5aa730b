apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensorops
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensorops}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        # One busy event loop is half of a pod's two cores, so the target is below that.
        target: {type: Utilization, averageUtilization: 40}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensorops
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tensorops}
