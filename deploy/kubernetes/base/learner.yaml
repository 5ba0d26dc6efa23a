# A Job, so that a run that has finished stays so.
apiVersion: batch/v1
kind: Job
metadata:
  name: onstage-learner
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed # The next pod starts only when this one has saved and exited.
  podFailurePolicy:
    rules:
      - action: Ignore # Evicted, preempted or on a lost node.
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore # Stopped by SIGTERM.
        onExitCodes: {containerName: learner, operator: In, values: [143]}
      - action: FailJob # Bad settings, which another try would not mend.
        onExitCodes: {containerName: learner, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/component: learner}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      nodeSelector: {kubernetes.io/arch: amd64} # Reverb runs on nothing else.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: learner
          image: onstage-learner
          args:
            - halfcheetah
            - --run-dir=halfcheetah
            - --listen=0.0.0.0:7600
            - --metrics=0.0.0.0:7601
          # On SIGTERM the learner saves and exits 0, which a Job would take for the end of the
          # run. So the shell exits 143 instead. flock waits for the pod of a deleted Job, which
          # may still be saving: a learner that finds its folder locked exits 2.
          command:
            - sh
            - -c
            - |
              stop() { trap '' TERM; kill $!; wait $!; exit 143; }
              trap stop TERM
              flock --no-fork .learner.lock onstage learner "$@" &
              wait $!
            - sh
          workingDir: /runs
          env:
            - {name: ONSTAGE_TOKEN_FILE, value: /secrets/token}
            - {name: HOME, value: /tmp}
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: http, containerPort: 7601}
          # The kubelet's gRPC probe has no TLS and no token, so these ask the HTTP port.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 2, memory: 4Gi}
            limits: {cpu: 2, memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: runs, mountPath: /runs}
            - {name: token, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: onstage-runs}
        - name: token
          secret: {secretName: onstage-token, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
