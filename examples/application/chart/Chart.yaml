apiVersion: v2
name: shop
description: A web service and its database
version: 1.0.0
