# A client that logs the topic of topic.yaml, as the user of user.yaml. Use the image that you gave the operator.
apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: client
      image: localhost/ottla:0.1.0
      args: [consume, payments, --follow]
      env:
        - {name: OTTLA_CONFIG, value: /credentials/client.properties}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: credentials, mountPath: /credentials}
  volumes:
    - {name: credentials, secret: {secretName: checkout}}
