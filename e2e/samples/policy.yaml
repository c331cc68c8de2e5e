# Who may write Apps directly in the cluster, and how much a namespace may hold.
platformAdminGroups: [platform-admins]
environments:
  - namespace: shop
    # admin is the user of the demo's kubeconfig.
    allowedUserSubjects: [admin]
    allowedOidcGroups: [shop-developers]
    limits:
      resources: 3
      replicas: 5
      cpuMillicores: 1500m
      memoryMb: 2Gi
