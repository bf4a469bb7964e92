{{- if .Values.hold }}
# A hook that runs for as long as its node has /opt/shop/hold.
apiVersion: batch/v1
kind: Job
metadata:
  name: shop-hold
  annotations:
    helm.sh/hook: pre-upgrade
spec:
  template:
    metadata:
      labels: {hold: {{ .Values.hold | quote }}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: hold
          image: {{ .Values.web.repository }}:{{ .Chart.Version }}
          command: [sh, -c, 'while [ -e /shop/hold ]; do sleep 1; done']
          volumeMounts: [{name: shop, mountPath: /shop}]
      volumes: [{name: shop, hostPath: {path: /opt/shop}}]
{{- end }}
