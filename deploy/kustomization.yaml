# Both halves in one cluster, with no configuration: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - overlays/single
# The webhook precedes the CRD, so that no App is ever written unchecked.
sortOptions:
  order: legacy
  legacySortOptions:
    orderFirst: [Namespace, ValidatingWebhookConfiguration, CustomResourceDefinition, ServiceAccount,
      Role, ClusterRole, RoleBinding, ClusterRoleBinding, ConfigMap, Secret, Service]
