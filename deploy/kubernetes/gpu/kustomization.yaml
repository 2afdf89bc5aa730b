apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: deployment.yaml
# Your build with TORCH=cuda.
images:
  - {name: tensorops, newName: tensorops, newTag: 0.3.0-cuda}
