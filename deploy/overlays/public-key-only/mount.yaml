apiVersion: apps/v1
kind: Deployment
metadata:
  name: appbahn-platform
  namespace: appbahn-system
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: platform
          env:
            - name: PLATFORM_OPERATOR_PUBLIC_KEY_FILE
              value: /etc/appbahn/operator-key/public-key
          volumeMounts:
            - name: operator-key
              mountPath: /etc/appbahn/operator-key
              readOnly: true
      volumes:
        - name: operator-key
          secret:
            secretName: appbahn-operator-key
            # The operator makes the Secret, perhaps after this pod has started.
            optional: true
            items:
              - key: public-key
                path: public-key
