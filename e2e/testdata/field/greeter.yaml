greeting: words that stay on site
replicas: 2
