# A stand-in for a real database: each table is a file in /data, served over HTTP behind a password.
FROM busybox:1
COPY start /app/
COPY table /app/www/cgi-bin/
CMD ["/app/start"]
