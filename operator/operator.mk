$(eval $(call go-tool,controller-gen,sigs.k8s.io/controller-tools/cmd/controller-gen,v0.23.0))

TOOLS += $(TOOLS_BIN)/controller-gen
GENERATORS += generate-api

.PHONY: generate-api
generate-api: $(TOOLS_BIN)/controller-gen ## Write the App's CRD and deep copy functions again
	cd operator && ../$(TOOLS_BIN)/controller-gen object crd paths=./api/... output:crd:dir=../deploy/crd
