apiVersion: apps/v1
kind: Deployment
metadata:
  name: onstage-actor
spec:
  # No `replicas`, so that `kubectl apply` keeps the count that `kubectl scale` set.
  selector:
    matchLabels: {app.kubernetes.io/component: actor}
  template:
    metadata:
      labels: {app.kubernetes.io/component: actor}
    spec:
      shareProcessNamespace: true # The pod's init then reaps what a killed actor leaves.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        # No probes: an actor that waits for its learner is healthy, nothing dials an actor, and
        # the command itself restarts a process that dies.
        - name: actor
          image: onstage-actor
          args: [actor, "onstage-learner:7600"]
          workingDir: /tmp
          env:
            - {name: ONSTAGE_TOKEN_FILE, value: /secrets/token}
            - {name: HOME, value: /tmp}
          resources:
            requests: {cpu: 2, memory: 2Gi}
            limits: {cpu: 2, memory: 2Gi} # It starts a process for each core of this limit.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: token, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: onstage-token, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
