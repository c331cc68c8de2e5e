apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: appbahn-platform
  namespace: appbahn-system
  labels:
    app.kubernetes.io/part-of: appbahn
spec:
  maxUnavailable: 1
  # With the database away no pod is ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: appbahn-platform
