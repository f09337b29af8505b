apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale
spec:
  replicas: 2 # one leads, and the other stands by
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: unstale }
  template:
    metadata:
      labels: { app.kubernetes.io/name: unstale }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: unstale }
      containers:
        - name: worker
          image: unstale:0.2.0 # build the Dockerfile, and push it to your registry
          args: [run, --listen, "0.0.0.0:9410", --log-format, json]
          envFrom:
            - secretRef: { name: unstale } # DATABASE_URL and REDIS_URL
          ports:
            - { name: metrics, containerPort: 9410 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart would not bring back a Postgres or a Redis that is down.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 192Mi }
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unstale
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: unstale }
---
# For Prometheus to find the workers by. It must see one that is not ready, too.
apiVersion: v1
kind: Service
metadata:
  name: unstale
  labels: { app.kubernetes.io/name: unstale }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: unstale }
  ports:
    - { name: metrics, port: 9410, targetPort: metrics }
