# Publishes the tunnel through the Gateway API. Change the host, the class and
# the TLS Secret, or point the route at a Gateway that you already have.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: appbahn
  namespace: appbahn-system
spec:
  gatewayClassName: traefik
  listeners:
    - name: https
      protocol: HTTPS
      port: 443
      hostname: platform.example
      tls:
        certificateRefs:
          - name: appbahn-platform-tls
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: appbahn-platform
  namespace: appbahn-system
spec:
  parentRefs:
    - name: appbahn
  hostnames: [platform.example]
  rules:
    - matches:
        # /api/tunnel alone keeps the admin API and the console inside the cluster.
        - path:
            type: PathPrefix
            value: /
      # Optional. Some gateways end every response after 15 s, which loses
      # nothing but makes each operator reconnect that often.
      timeouts:
        request: 0s
      backendRefs:
        - name: appbahn-platform
          port: 8080
