apiVersion: apps/v1
kind: Deployment
metadata:
  name: appbahn-operator
  namespace: appbahn-system
spec:
  template:
    spec:
      containers:
        - name: operator
          env:
            - name: OPERATOR_TUNNEL_PLATFORMBASEURL
              value: https://platform.example
            - name: OPERATOR_TUNNEL_CLUSTERNAME
              value: my-cluster
            # For a private CA, put it in the ConfigMap appbahn-platform-ca and add:
            # - name: OPERATOR_TUNNEL_CAFILE
            #   value: /etc/appbahn/ca/ca.crt
