# `kubectl apply -k deploy/kubernetes/gpu` gives a GPU to the learner and to each actor pod.
# Needs NVIDIA's device plugin, and a driver for CUDA 13.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
# Add a `newName` to each, to pull it from your registry.
images:
  - {name: onstage-learner, newTag: gpu}
  - {name: onstage-actor, newTag: gpu}
patches:
  - path: learner.yaml
  # For a preset that MJX can't run, remove the next two, and give the actor the tag `cpu`.
  - path: actor.yaml
  - target: {kind: Job}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: env.backend=mjx}
