FROM busybox:1
COPY start migrate /app/
COPY index.cgi /app/www/cgi-bin/
CMD ["/app/start"]
