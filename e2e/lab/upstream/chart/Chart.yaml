apiVersion: v2
name: greeter
description: A web server that answers with a greeting
version: 1.0.0
appVersion: "1.0"
