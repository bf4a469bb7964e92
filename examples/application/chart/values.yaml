web:
  repository: example.com/shop/web # Its tag is the chart's version.
  nodePort: 30080
database:
  repository: example.com/shop/database
  tag: "1"
  password: ""
