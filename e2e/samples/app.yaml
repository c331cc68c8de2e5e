apiVersion: tunnel.appbahn.eu/v1
kind: App
metadata:
  name: web
  namespace: shop
spec:
  image: nginxinc/nginx-unprivileged:1.29
  replicas: 2
  cpu: 100m
  memory: 64Mi
  port: 8080
  expose: true
  env:
    - name: GREETING
      value: hello from the platform
