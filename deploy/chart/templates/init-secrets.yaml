{{- define "appbahn.initPod" -}}
{{- /* Without the platform's pod annotations: an injected sidecar would keep the Job from ending. */ -}}
{{ include "appbahn.pod" (list . "appbahn-init-secrets" (omit .Values.platform "podAnnotations")) }}
  serviceAccountName: appbahn-init-secrets
  restartPolicy: OnFailure
  securityContext:
    {{- include "appbahn.podSecurity" . | nindent 4 }}
  containers:
    - name: init-secrets
      image: {{ include "appbahn.image" (list . .Values.platform.image) }}
      args:
        - init-secrets
        - --namespace=$(NAMESPACE)
        {{- if .Values.postgres.enabled }}
        - --database-host=appbahn-postgres
        {{- end }}
      env:
        - name: NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
      resources:
        requests:
          cpu: 10m
          memory: 32Mi
        limits:
          memory: 128Mi
      {{- include "appbahn.containerSecurity" . | nindent 6 }}
{{- end }}
{{- if .Values.platform.enabled }}
apiVersion: v1
kind: ServiceAccount
{{ include "appbahn.metadata" (list . "appbahn-init-secrets") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "appbahn.metadata" (list . "appbahn-init-secrets") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
{{ include "appbahn.binding" (list . "Role" "appbahn-init-secrets" "appbahn-init-secrets") }}
---
{{- /* A Job cannot be changed, so each revision and each pod template gets one of its own. */}}
{{- $pod := include "appbahn.initPod" . }}
apiVersion: batch/v1
kind: Job
{{ include "appbahn.metadata" (list . (print "appbahn-init-secrets-" (print .Release.Revision $pod | sha256sum | trunc 8))) }}
spec:
  backoffLimit: 20
  template:
    {{- $pod | nindent 4 }}
{{- end }}
