# Run it on every deploy, after the site's own migrations. A Job runs once, so delete the last one first.
apiVersion: batch/v1
kind: Job
metadata:
  name: unstale-install
spec:
  backoffLimit: 6 # it gives up on a table that stays locked, and is safe to run again
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: install
          image: unstale:0.2.0 # build the Dockerfile, and push it to your registry
          args: [install]
          envFrom:
            - secretRef: { name: unstale-installer } # DATABASE_URL, as the tables' owner
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: map, mountPath: /etc/unstale, readOnly: true }
      volumes:
        - name: map
          configMap: { name: unstale-map }
