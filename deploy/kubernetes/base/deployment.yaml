apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorops
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # The service tensorops-grpc would otherwise set TENSOROPS_GRPC_PORT to a URL.
      enableServiceLinks: false
      # The drain's delay and its timeout, and some to spare.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tensorops}
      # The volume keeps kernels that were compiled for this node's CPU, but hides the image's own.
      initContainers:
        - name: kernels
          image: tensorops
          command: [cp, -R, /var/cache/tensorops/., /kernels]
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
      containers:
        - name: server
          image: tensorops
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          env:
            - {name: TENSOROPS_DRAIN_DELAY, value: "10"}
            - {name: TENSOROPS_GRPC_CONNECTION_AGE, value: "60"}
            - {name: TENSOROPS_VOCABULARIES, value: /vocabularies}
            - {name: TENSOROPS_FEATURE_SETS, value: /feature-sets}
            - name: TENSOROPS_TOKEN
              valueFrom:
                secretKeyRef: {name: tensorops, key: token, optional: true}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "2", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/tensorops}
            - {name: tmp, mountPath: /tmp}
            - {name: vocabularies, mountPath: /vocabularies, readOnly: true}
            - {name: feature-sets, mountPath: /feature-sets, readOnly: true}
      volumes:
        - {name: kernels, emptyDir: {sizeLimit: 256Mi}}
        # Requests may wait here while memory is short, and a pod that passes a sizeLimit is evicted.
        - {name: tmp, emptyDir: {}}
        # To serve feature sets, name the claim or the CSI volume that `fit` writes to.
        - {name: feature-sets, emptyDir: {}}
        # A ConfigMap holds 1 MiB. For more, name a claim or a CSI volume here.
        - name: vocabularies
          configMap: {name: tensorops-vocabularies, optional: true}
