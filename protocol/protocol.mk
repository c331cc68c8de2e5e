GENERATORS += wire-baseline

VERSIONS_TOOL = go run ./protocol/internal/cmd/versions

.PHONY: bump-protocol bump-release wire-baseline

bump-protocol: ## Move to the next protocol version everywhere and freeze its wire samples (MIN=n also raises the minimum)
	$(VERSIONS_TOOL) bump-protocol $(MIN)

bump-release: ## Move the release version everywhere, as in: make bump-release TO=1.2.3
	$(VERSIONS_TOOL) bump-release $(TO)

wire-baseline: ## Record additions to the wire under the current protocol version
	$(VERSIONS_TOOL) record
