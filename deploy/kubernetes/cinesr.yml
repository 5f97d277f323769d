# An example: one service and GPU workers, on a PostgreSQL and a Redis that you already run.
# Change the images, the addresses and the senders, and make the secret: see docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: cinesr}
data:
  CINESR_HOST: 0.0.0.0
  CINESR_ALLOWED_SENDERS: MR1@192.0.2.10,PACS@192.0.2.20
  CINESR_PACS: PACS@192.0.2.20:104
  CINESR_DATABASE_URL: postgresql://cinesr@postgres:5432/cinesr
  CINESR_BROKER_URL: redis://redis:6379/0
  CINESR_LOG_FORMAT: json
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cinesr-spool}
spec:
  accessModes: [ReadWriteMany]  # the service and every worker use the same files
  resources: {requests: {storage: 100Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cinesr-service}
spec:
  replicas: 1
  strategy: {type: Recreate}  # never two services on one database
  selector: {matchLabels: {app: cinesr-service}}
  template:
    metadata:
      labels: {app: cinesr-service}
    spec:
      # Kubernetes would add CINESR_PORT and the like, which the node would take for settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: service
          image: registry.example.org/cinesr:cpu
          args: [serve, --workers, "0"]
          envFrom: [{configMapRef: {name: cinesr}}, {secretRef: {name: cinesr}}]
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: http, containerPort: 8080}
          # Not /readyz: with no worker the node should still take studies and show its console.
          startupProbe: {httpGet: {path: /healthz, port: http}, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
          resources: {requests: {cpu: "1", memory: 512Mi}}
          volumeMounts: [{name: spool, mountPath: /var/lib/cinesr}]
      volumes: [{name: spool, persistentVolumeClaim: {claimName: cinesr-spool}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cinesr-worker}
spec:
  replicas: 1
  selector: {matchLabels: {app: cinesr-worker}}
  template:
    metadata:
      labels: {app: cinesr-worker}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: worker
          image: registry.example.org/cinesr:cuda
          args: [worker]
          envFrom: [{configMapRef: {name: cinesr}}, {secretRef: {name: cinesr}}]
          resources: {requests: {memory: 2Gi}, limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: spool, mountPath: /var/lib/cinesr}]
      volumes: [{name: spool, persistentVolumeClaim: {claimName: cinesr-spool}}]
---
apiVersion: v1
kind: Service
metadata: {name: cinesr-dicom}
spec:
  type: LoadBalancer  # make it an internal one: the annotation depends on the cluster
  externalTrafficPolicy: Local  # keeps the sender's address, which the allow-list checks
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app: cinesr-service}
  ports: [{name: dicom, port: 11112, targetPort: dicom}]
---
apiVersion: v1
kind: Service
metadata: {name: cinesr-console}
spec:
  selector: {app: cinesr-service}
  ports: [{name: http, port: 8080, targetPort: http}]
