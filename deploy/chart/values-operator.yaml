# The operator alone. Also set operator.platformURL and operator.clusterName.
platform:
  enabled: false
operator:
  clusterName: ""
