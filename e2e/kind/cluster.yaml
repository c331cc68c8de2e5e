apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    # The test reaches the platform by a node port, since a port-forward would
    # end with its pod. kind picks a free port on the host.
    extraPortMappings:
      - containerPort: 30080
        listenAddress: 127.0.0.1
