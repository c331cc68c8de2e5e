# Not headless: a name that resolves from the start is never cached as missing.
apiVersion: v1
kind: Service
metadata:
  name: appbahn-postgres
spec:
  selector:
    app.kubernetes.io/name: appbahn-postgres
  ports:
    - name: postgres
      port: 5432
      targetPort: postgres
