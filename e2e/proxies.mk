.PHONY: test-proxies

test-proxies: build ## Test the programs through real nginx, HAProxy, Traefik and PgBouncer, which must be installed
	$(WITH_SERVERS) go test -tags proxies -count=1 -parallel 4 -timeout 15m -v ./e2e/proxies
