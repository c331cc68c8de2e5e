# Installed with the manifests and not by the operator, so that writes are
# refused until it answers. The leader fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: appbahn-operator
webhooks:
  - name: apps.tunnel.appbahn.eu
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 15
    clientConfig:
      service:
        name: appbahn-operator-webhook
        namespace: appbahn-system
        port: 443
    rules:
      - apiGroups: [tunnel.appbahn.eu]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [apps, apps/scale]
        scope: Namespaced
    # The API server evaluates these itself, so they hold with the operator down.
    matchConditions:
      # Finalizers and owner references are never checked.
      - name: changes-spec-or-labels
        expression: >-
          request.operation != 'UPDATE' || object.spec != oldObject.spec ||
          object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
      # Nor are deletions by whoever may delete the whole namespace, which the
      # garbage collector and the namespace controller may.
      - name: not-a-cleanup
        expression: >-
          request.operation != 'DELETE' ||
          !authorizer.group('').resource('namespaces').name(request.namespace).check('delete').allowed()
