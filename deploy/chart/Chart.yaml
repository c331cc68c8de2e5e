apiVersion: v2
name: appbahn
description: The AppBahn operator tunnel, as the platform, the operator or both
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
annotations:
  tunnel.appbahn.eu/protocol-version: "1"
