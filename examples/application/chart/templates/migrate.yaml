apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: post-install,pre-upgrade
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: {{ .Values.web.repository }}:{{ .Chart.Version }}
          command: [/app/migrate]
          {{- include "shop.env" . | nindent 10 }}
