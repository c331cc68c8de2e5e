# Routes only to the leader, which labels its own pod. Readiness cannot do
# that: a rolling update would wait for ever for a new pod to lead.
apiVersion: v1
kind: Service
metadata:
  name: appbahn-operator-webhook
spec:
  selector:
    app.kubernetes.io/name: appbahn-operator
    tunnel.appbahn.eu/leader: "true"
  # A leader that is shutting down needs its webhook to finish its commands.
  publishNotReadyAddresses: true
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
