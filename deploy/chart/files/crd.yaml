---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: apps.tunnel.appbahn.eu
spec:
  group: tunnel.appbahn.eu
  names:
    categories:
    - all
    kind: App
    listKind: AppList
    plural: apps
    singular: app
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: App runs one container image as a Deployment and a Service of
          the same name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: AppSpec is what should run.
            properties:
              cpu:
                anyOf:
                - type: integer
                - type: string
                description: CPU is each pod's request and limit, such as 250m, "0.5"
                  or 2.
                maxLength: 24
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be between 1m and 100000 cores, written like 250m
                    or 2
                  rule: string(self).matches('^[0-9]*[.]?[0-9]+m?$') && quantity(string(self)).compareTo(quantity('1m'))
                    >= 0 && quantity(string(self)).compareTo(quantity('100k')) <=
                    0
              env:
                description: Env is the container's environment, in the form that
                  a pod's has.
                items:
                  description: EnvVar has a literal value, or one from the App's namespace.
                  properties:
                    name:
                      maxLength: 253
                      pattern: ^[-_a-zA-Z][-._a-zA-Z0-9]*$
                      type: string
                    value:
                      type: string
                    valueFrom:
                      description: EnvVarSource is read when a pod starts, so a later
                        change needs new pods.
                      properties:
                        configMapKeyRef:
                          description: KeyRef names one entry of a Secret or a ConfigMap.
                          properties:
                            key:
                              maxLength: 253
                              pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                              type: string
                            name:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - key
                          - name
                          type: object
                        secretKeyRef:
                          description: KeyRef names one entry of a Secret or a ConfigMap.
                          properties:
                            key:
                              maxLength: 253
                              pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                              type: string
                            name:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of secretKeyRef and configMapKeyRef
                        rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give value or valueFrom, not both
                    rule: '!(has(self.value) && has(self.valueFrom))'
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              expose:
                description: |-
                  Expose adds an Ingress for name.namespace.baseDomain, once the cluster's
                  admin config has a base domain.
                type: boolean
              image:
                description: Image is a container image reference, such as nginx:1.29.
                maxLength: 1024
                pattern: ^[!-~]+$
                type: string
              memory:
                anyOf:
                - type: integer
                - type: string
                description: Memory is each pod's request and limit, such as 256Mi
                  or 2Gi.
                maxLength: 24
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be between 1M and 1Pi, written like 256Mi or 2Gi
                  rule: string(self).matches('^[0-9]*[.]?[0-9]+([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$')
                    && quantity(string(self)).compareTo(quantity('1M')) >= 0 && quantity(string(self)).compareTo(quantity('1Pi'))
                    <= 0
              port:
                description: |-
                  Port is the TCP port of the container and the Service. A pod is ready once
                  it accepts connections there. With none, a pod is ready once it runs, and
                  the Service uses 8080.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              replicas:
                default: 1
                description: Replicas is the number of pods. At 0 the App is stopped
                  and keeps its address.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
            required:
            - image
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status starts at generation -1, since tools take an App with
              no status for ready.
            properties:
              availableReplicas:
                description: AvailableReplicas counts the pods that serve.
                format: int32
                type: integer
              conditions:
                description: Conditions are Ready, Reconciling and Stalled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: |-
                  ObservedGeneration is the spec that the rest describes, or -1 before the
                  operator has seen any.
                format: int64
                type: integer
              replicas:
                description: Replicas counts the pods that exist, those of an older
                  spec included.
                format: int32
                type: integer
              selector:
                description: Selector finds the App's pods, for autoscalers.
                type: string
              url:
                description: URL is set while the App has an Ingress.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'an App''s name is also its Service''s: at most 63 lower-case letters,
            digits and hyphens, starting with a letter and not ending in a hyphen'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
