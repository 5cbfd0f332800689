# Runs a command on the volume of a stopped node: see docs/kubernetes-recovery.md.
# Replace IMAGE, POOL and NODE, which is the name of the node's pod.
apiVersion: v1
kind: Pod
metadata:
  name: recovery
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: ottla
      image: IMAGE
      args: [quorum, log-end, /etc/ottla/NODE.properties]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /var/lib/ottla}
        - {name: config, mountPath: /etc/ottla}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data-NODE}}
    - {name: config, configMap: {name: POOL-properties}}
