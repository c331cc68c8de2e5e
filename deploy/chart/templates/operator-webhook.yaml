{{- if .Values.operator.enabled }}
apiVersion: v1
kind: Service
{{ include "appbahn.metadata" (list . "appbahn-operator-webhook") }}
spec:
  selector:
    app.kubernetes.io/name: appbahn-operator
    tunnel.appbahn.eu/leader: "true"
  publishNotReadyAddresses: true
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
{{- $webhooks := (.Files.Get "files/webhook.yaml" | fromYaml).webhooks }}
{{- range $webhooks }}{{ $_ := set .clientConfig.service "namespace" $.Release.Namespace }}{{ end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "appbahn.clusterMetadata" (list . "appbahn-operator") }}
webhooks:
  {{- toYaml $webhooks | nindent 2 }}
{{- end }}
