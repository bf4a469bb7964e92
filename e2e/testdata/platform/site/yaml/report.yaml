apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  containers: [{name: report, image: "registry.test/report:1"}]
