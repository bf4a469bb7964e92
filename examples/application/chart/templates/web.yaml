apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: 2
  # No request fails in an upgrade: an old pod goes only when a new one is ready,
  # and serves on while its endpoint is withdrawn.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 2}
  selector:
    matchLabels: {app: {{ .Release.Name }}-web}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-web}
    spec:
      containers:
        - name: web
          image: {{ .Values.web.repository }}:{{ .Chart.Version }}
          {{- include "shop.env" . | nindent 10 }}
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          lifecycle:
            preStop:
              exec: {command: [sleep, "4"]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          hostPath: {path: /opt/shop, type: Directory}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
spec:
  type: NodePort
  selector: {app: {{ .Release.Name }}-web}
  ports:
    - {port: 80, targetPort: 8080, nodePort: {{ .Values.web.nodePort }}}
