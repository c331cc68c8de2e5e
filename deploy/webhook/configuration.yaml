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
      # Finalizers and owner references are never checked. The spec is compared
      # by meaning, since a controller that only drops its finalizer may write
      # cpu: 2 back as "2", or leave out an empty field.
      - name: changes-spec-or-labels
        expression: |-
          request.operation != 'UPDATE' ||
          [[object, oldObject].map(app, [
            dyn(app.metadata.?labels.orValue({})),
            dyn(app.spec.?image),
            dyn(app.spec.?replicas),
            dyn(app.spec.?port),
            dyn(app.spec.?expose.orValue(false)),
            dyn(quantity(string(app.spec.?cpu.orValue(0)))),
            dyn(quantity(string(app.spec.?memory.orValue(0)))),
            dyn(app.spec.?env.orValue([]).map(e, [dyn(e.name), dyn(e.?value.orValue('')), dyn(e.?valueFrom)]))
          ])].exists(pair, pair[0] != pair[1])
      # Nor are deletions by whoever may delete the whole namespace, which the
      # garbage collector and the namespace controller may.
      - name: not-a-cleanup
        expression: >-
          request.operation != 'DELETE' ||
          !authorizer.group('').resource('namespaces').name(request.namespace).check('delete').allowed()
