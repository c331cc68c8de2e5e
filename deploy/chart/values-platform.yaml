# The platform alone, on the PostgreSQL that the Secret appbahn-database names.
platform:
  replicas: 3
postgres:
  enabled: false
operator:
  enabled: false
