apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [volume.yaml, learner.yaml, service.yaml, actor.yaml]
labels:
  - pairs: {app.kubernetes.io/name: onstage}
    includeSelectors: true
