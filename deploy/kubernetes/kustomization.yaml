# `kubectl apply -k deploy/kubernetes` trains HalfCheetah. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
# Add a `newName` to each, to pull it from your registry.
images:
  - {name: onstage-learner, newTag: cpu}
  - {name: onstage-actor, newTag: cpu}
