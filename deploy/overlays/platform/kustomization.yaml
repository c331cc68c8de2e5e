# The platform alone, on your PostgreSQL. Its pods wait for the database's URL:
#   kubectl -n appbahn-system create secret generic appbahn-database --from-literal=url=postgres://...
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/namespace
  - ../../base/platform
  - disruption-budget.yaml
replicas:
  - name: appbahn-platform
    count: 3
