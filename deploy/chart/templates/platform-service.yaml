{{- if .Values.platform.enabled }}
{{- $service := .Values.platform.service }}
apiVersion: v1
kind: Service
{{ include "appbahn.metadata" (list . "appbahn-platform") }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if ne $service.type "ClusterIP" }}
  type: {{ $service.type }}
  {{- end }}
  selector:
    app.kubernetes.io/name: appbahn-platform
  ports:
    - name: http
      port: 8080
      targetPort: http
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- $ingress := .Values.platform.ingress }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "appbahn.metadata" (list . "appbahn-platform") }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: {{ quote $ingress.path }}
            pathType: Prefix
            backend:
              service:
                name: appbahn-platform
                port:
                  name: http
{{- end }}
{{- end }}
