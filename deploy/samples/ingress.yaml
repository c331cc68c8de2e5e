# Publishes the tunnel through an Ingress. Change the host, the class and the
# TLS Secret. It needs no annotation for buffering or timeouts.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: appbahn-platform
  namespace: appbahn-system
spec:
  ingressClassName: traefik
  tls:
    - hosts: [platform.example]
      secretName: appbahn-platform-tls
  rules:
    - host: platform.example
      http:
        paths:
          # /api/tunnel alone keeps the admin API and the console inside the cluster.
          - path: /
            pathType: Prefix
            backend:
              service:
                name: appbahn-platform
                port:
                  name: http
