{{- /* The kustomize base says what each rule is for. */}}
{{- if .Values.operator.enabled }}
apiVersion: v1
kind: ServiceAccount
{{ include "appbahn.metadata" (list . "appbahn-operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "appbahn.clusterMetadata" (list . "appbahn-operator") }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [tunnel.appbahn.eu]
    resources: [apps]
    verbs: [get, list, watch]
  - apiGroups: [tunnel.appbahn.eu]
    resources: [apps/status, apps/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [appbahn-operator]
    verbs: [get, update]
---
{{ include "appbahn.binding" (list . "ClusterRole" "appbahn-operator" "appbahn-operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "appbahn.clusterMetadata" (list . "appbahn-operator-kinds") }}
rules:
  - apiGroups: [tunnel.appbahn.eu]
    resources: [apps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces, configmaps, secrets]
    verbs: [get, list, watch, create, patch, delete]
  {{- range .Values.operator.extraKinds }}
  - apiGroups: [{{ .group | default "" | quote }}]
    resources: [{{ quote .resource }}]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
---
{{ include "appbahn.binding" (list . "ClusterRole" "appbahn-operator-kinds" "appbahn-operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "appbahn.metadata" (list . "appbahn-operator") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [appbahn-operator-key]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [appbahn-operator]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
{{ include "appbahn.binding" (list . "Role" "appbahn-operator" "appbahn-operator") }}
{{- end }}
