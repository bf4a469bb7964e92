apiVersion: v1
kind: Pod
metadata:
  name: notice
  labels: {app: notice}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: quay.io/lab/greeter:1.0
      command: [sh, -c, 'mkdir -p /www && echo "{{ .text }}" >/www/index.html && exec httpd -f -p 8080 -h /www']
---
apiVersion: v1
kind: Service
metadata:
  name: notice
spec:
  selector: {app: notice}
  ports:
    - {port: 80, targetPort: 8080}
