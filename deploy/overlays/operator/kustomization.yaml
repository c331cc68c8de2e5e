# The operator alone, for a cluster that dials a platform elsewhere. Edit
# settings.yaml first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/namespace
  - ../../base/operator
patches:
  - path: settings.yaml
# The webhook precedes the CRD, so that no App is ever written unchecked.
sortOptions:
  order: legacy
  legacySortOptions:
    orderFirst: [Namespace, ValidatingWebhookConfiguration, CustomResourceDefinition, ServiceAccount,
      Role, ClusterRole, RoleBinding, ClusterRoleBinding, ConfigMap, Secret, Service]
