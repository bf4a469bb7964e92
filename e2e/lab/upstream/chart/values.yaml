greeting: hello from the chart
replicas: 1
image:
  repository: quay.io/lab/greeter
  tag: "1.0"
