apiVersion: v1
kind: Namespace
metadata:
  name: appbahn-system
  labels:
    app.kubernetes.io/part-of: appbahn
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
