# The live page has no password, so it is left out. `kubectl port-forward` reaches it.
apiVersion: v1
kind: Service
metadata:
  name: onstage-learner
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/component: learner}
  ports:
    - {name: grpc, port: 7600, targetPort: grpc}
