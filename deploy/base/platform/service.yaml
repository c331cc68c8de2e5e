apiVersion: v1
kind: Service
metadata:
  name: appbahn-platform
spec:
  selector:
    app.kubernetes.io/name: appbahn-platform
  ports:
    - name: http
      port: 8080
      targetPort: http
