{{- /* A template and not a file in crds/, which Helm never upgrades. It is kept at an uninstall, since every App would go with it. */}}
{{- if .Values.operator.enabled }}
{{- $keep := dict "metadata" (dict "labels" (include "appbahn.labels" . | fromYaml) "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{ merge (.Files.Get "files/crd.yaml" | fromYaml) $keep | toYaml }}
{{- end }}
