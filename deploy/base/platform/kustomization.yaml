apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: appbahn-system
labels:
  - pairs:
      app.kubernetes.io/part-of: appbahn
    includeTemplates: true
resources:
  - init-secrets.yaml
  - deployment.yaml
  - service.yaml
