.PHONY: api-baseline

api-baseline: build ## Record additions to the Go API, the routes, the flags and the CRD; it refuses a break
	APPBAHN_BIN_DIR="$(CURDIR)/bin" RECORD_BASELINE=1 go test -count=1 -run KeepsItsBaseline ./e2e/compat
