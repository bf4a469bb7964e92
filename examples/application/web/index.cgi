#!/bin/sh
# Lists the orders, after adding the one that was posted.
table=http://shop:$DATABASE_PASSWORD@$DATABASE/cgi-bin/table/orders
if [ "$REQUEST_METHOD" = POST ]; then
	read -rn "$CONTENT_LENGTH" order
	set -- --post-data "$order"
fi
if orders=$(wget -qO- "$@" "$table" 2>&1); then
	printf 'Content-Type: text/plain\r\n\r\nshop %s\nmodel: %.12s\norders: %s\n' "$VERSION" "$MODEL" "$orders"
else
	printf 'Status: 503 Service Unavailable\r\n\r\n%s\n' "$orders"
fi
