# What the chart expects to find, for one run on a cluster of one node. None of it is kept.
apiVersion: v1
kind: Pod
metadata: {name: nats, labels: {app: nats}}
spec:
  containers:
    - name: nats
      image: nats:2.11.17-alpine
      args: [--config, /etc/longhaul/nats.conf]
      readinessProbe: {tcpSocket: {port: 4222}}
      volumeMounts: [{name: settings, mountPath: /etc/longhaul}]
  volumes:
    - name: settings
      secret:
        secretName: servers
        items:
          - {key: nats.conf, path: nats.conf}
          - {key: passwords.conf, path: secrets/passwords.conf}
---
apiVersion: v1
kind: Service
metadata: {name: nats}
spec: {selector: {app: nats}, ports: [{port: 4222}]}
---
apiVersion: v1
kind: Pod
metadata: {name: postgres, labels: {app: postgres}}
spec:
  containers:
    - name: postgres
      image: postgres:17.7-alpine
      env: [{name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: servers, key: postgres}}}]
      readinessProbe: {tcpSocket: {port: 5432}}
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec: {selector: {app: postgres}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: payloads}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
