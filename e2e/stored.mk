.PHONY: freeze-database

freeze-database: ## Store a database of the present schema version, after adding a migration
	$(WITH_SERVERS) go test -count=1 ./e2e/stored -freeze
