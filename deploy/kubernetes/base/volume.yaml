# Holds the run folders. `kubectl delete -k` deletes it too.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: onstage-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
