# A nightly audit. docs/runbooks/nightly-audit.md sets the image and grants the account its roles.
apiVersion: v1
kind: Namespace
metadata:
  name: proxy-doctor
  labels:
    # The audit's own pod needs no privilege. Its debug pods run in kube-proxy's namespace.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: audit
  namespace: proxy-doctor
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: audit
  namespace: proxy-doctor
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # A finding is a result, so there is nothing to try again.
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: audit
          restartPolicy: Never
          nodeSelector:
            kubernetes.io/os: linux
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: audit
              image: proxy-doctor
              command:
                - sh
                - -c
                - |
                  if [ -e /baseline/baseline.json ]; then set -- --baseline /baseline/baseline.json; fi
                  exec kubectl proxy-doctor diagnose --fail-on warning -o wide "$@"
              env:
                - name: HOME
                  value: /tmp
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
                limits:
                  memory: 2Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: tmp
                  mountPath: /tmp
                - name: baseline
                  mountPath: /baseline
                  readOnly: true
          volumes:
            - name: tmp
              emptyDir: {}
            - name: baseline
              configMap:
                name: baseline
                optional: true
