apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, services.yaml, scaling.yaml]
labels:
  - pairs: {app.kubernetes.io/name: tensorops}
    includeSelectors: true
# No image is published: push your build, and name it here.
images:
  - {name: tensorops, newName: tensorops, newTag: 0.3.0}
