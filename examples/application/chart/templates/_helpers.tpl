{{- define "shop.env" -}}
env:
  - {name: VERSION, value: {{ .Chart.Version | quote }}}
  - {name: DATABASE, value: {{ .Release.Name }}-database}
envFrom:
  - secretRef: {name: {{ .Release.Name }}-database}
{{- end }}
