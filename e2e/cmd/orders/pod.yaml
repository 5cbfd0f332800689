apiVersion: v1
kind: Pod
metadata:
  name: NAME
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: orders
      image: IMAGE
      args: [idle]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: files, mountPath: /files}
  volumes:
    - {name: files, VOLUME}
