# The platform, its database and an operator that approves itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/namespace
  - ../../base/platform
  - ../../base/postgres
  - ../../base/operator
  - auto-approval.yaml
patches:
  - target:
      kind: Job
      name: appbahn-init-secrets
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --database-host=appbahn-postgres
  - target:
      kind: Deployment
      name: appbahn-platform
    patch: |
      - op: replace
        path: /spec/template/spec/automountServiceAccountToken
        value: true
# The webhook precedes the CRD, so that no App is ever written unchecked.
sortOptions:
  order: legacy
  legacySortOptions:
    orderFirst: [Namespace, ValidatingWebhookConfiguration, CustomResourceDefinition, ServiceAccount,
      Role, ClusterRole, RoleBinding, ClusterRoleBinding, ConfigMap, Secret, Service]
