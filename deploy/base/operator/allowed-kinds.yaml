# The kinds that the platform may apply and delete in this cluster. To allow
# another, add it in both places: the setting is what the operator obeys, and
# the rule is what Kubernetes lets it do. A copy of this file also works as a
# patch in an overlay of your own.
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
            - name: OPERATOR_ALLOWED_KINDS
              value: App,Namespace,ConfigMap,Secret
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: appbahn-operator-kinds
rules:
  - apiGroups: [tunnel.appbahn.eu]
    resources: [apps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces, configmaps, secrets]
    verbs: [get, list, watch, create, patch, delete]
