apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-database
stringData:
  DATABASE_PASSWORD: {{ required "set database.password" .Values.database.password | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-database
spec:
  serviceName: {{ .Release.Name }}-database
  selector:
    matchLabels: {app: {{ .Release.Name }}-database}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-database}
    spec:
      containers:
        - name: database
          image: {{ .Values.database.repository }}:{{ .Values.database.tag }}
          envFrom:
            - secretRef: {name: {{ .Release.Name }}-database}
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: local
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-database
spec:
  selector: {app: {{ .Release.Name }}-database}
  ports:
    - {port: 80, targetPort: 8080}
