# As ../single, but the platform has no rights in Kubernetes and sees only the
# public half of the operator's key.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../single
patches:
  - path: mount.yaml
  - target:
      group: rbac.authorization.k8s.io
      name: appbahn-platform
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: Role
      metadata:
        name: appbahn-platform
# The webhook precedes the CRD, so that no App is ever written unchecked.
sortOptions:
  order: legacy
  legacySortOptions:
    orderFirst: [Namespace, ValidatingWebhookConfiguration, CustomResourceDefinition, ServiceAccount,
      Role, ClusterRole, RoleBinding, ClusterRoleBinding, ConfigMap, Secret, Service]
