# An exposed App gets an Ingress under this domain.
baseDomain: apps.example.com
ingressClassName: nginx
