apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: appbahn-postgres
spec:
  serviceName: appbahn-postgres
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: appbahn-postgres
  template:
    metadata:
      labels:
        app.kubernetes.io/name: appbahn-postgres
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: postgres:17
          env:
            - name: POSTGRES_USER
              value: appbahn
            - name: POSTGRES_DB
              value: appbahn
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: appbahn-database
                  key: password
            # Below the volume's root, which may hold lost+found.
            - name: PGDATA
              value: /var/lib/postgresql/data/pgdata
          ports:
            - name: postgres
              containerPort: 5432
          # Over TCP, since the server that sets up the database listens on its
          # socket only. No liveness probe: it would cut a long recovery short.
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=appbahn]
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/postgresql/data
            - name: socket
              mountPath: /var/run/postgresql
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: socket
          emptyDir: {}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        labels:
          app.kubernetes.io/part-of: appbahn
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 8Gi
