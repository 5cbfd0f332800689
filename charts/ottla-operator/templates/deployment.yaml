apiVersion: apps/v1
kind: Deployment
metadata:
  name: ottla-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla-operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "ottla-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ottla-operator.labels" . | nindent 8 }}
    spec:
      serviceAccountName: ottla-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      # With no minDomains, so that both replicas also run on a single host.
      topologySpreadConstraints:
        {{- range $key, $action := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $action }}
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "ottla-operator.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - "--default-image={{ .Values.nodeImage.repository }}:{{ .Values.nodeImage.tag | default .Chart.AppVersion }}"
            - --instance=$(POD_NAME)
            - --metrics-address=0.0.0.0:9404
            {{- with .Values.watchNamespaces }}
            - {{ print "--namespaces=" (join "," (uniq .)) | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9404}
          readinessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
