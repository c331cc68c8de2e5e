#!/usr/bin/env bash
# What `make e2e` runs once the images are built. Arguments go to `go test`.
set -euo pipefail

export E2E_CLUSTER=${E2E_CLUSTER:-appbahn-e2e}
export E2E_DIR=$PWD/artifacts/kind
export POSTGRES_IMAGE=${POSTGRES_IMAGE:-postgres:17}
clusters=("$E2E_CLUSTER" "$E2E_CLUSTER-remote")

kubeconfig() { echo "$E2E_DIR/$1.kubeconfig"; }

# A cluster that an earlier run kept is used again.
start() {
	if kind get clusters 2>/dev/null | grep -Fx "$1" >/dev/null; then
		kind get kubeconfig --name "$1" >"$(kubeconfig "$1")"
	else
		kind create cluster --name "$1" --kubeconfig "$(kubeconfig "$1")" --config e2e/kind/cluster.yaml \
			--wait 5m ${KIND_NODE_IMAGE:+--image "$KIND_NODE_IMAGE"}
	fi
	kind load docker-image --name "$1" "appbahn/platform:$RELEASE" "appbahn/operator:$RELEASE"
	if ! docker image inspect "$POSTGRES_IMAGE" >/dev/null 2>&1 || ! kind load docker-image --name "$1" "$POSTGRES_IMAGE"; then
		echo "The node will pull $POSTGRES_IMAGE."
	fi
}

collect_logs() {
	local logs=$E2E_DIR/logs/$1
	mkdir -p "$logs"
	kind export logs --name "$1" "$logs" >/dev/null 2>&1
	kubectl --kubeconfig "$(kubeconfig "$1")" --request-timeout 20s get pods,events --all-namespaces -o wide >"$logs/objects.txt" 2>&1
	echo "The logs of $1 are in $logs"
}

finish() {
	local status=$? cluster
	set +e
	wait
	for cluster in "${clusters[@]}"; do
		[[ $status == 0 || $status == 130 ]] || collect_logs "$cluster"
		if [[ ${E2E_KEEP:-0} != 0 ]]; then
			echo "Kept $cluster: export KUBECONFIG=$(kubeconfig "$cluster")"
		else
			kind delete cluster --name "$cluster" --kubeconfig "$(kubeconfig "$cluster")"
		fi
	done
	exit "$status"
}

rm -rf "$E2E_DIR"
mkdir -p "$E2E_DIR"
chmod 700 "$E2E_DIR"
trap finish EXIT
trap 'exit 130' INT TERM

start "${clusters[1]}" >"$E2E_DIR/remote.log" 2>&1 &
remote=$!
start "${clusters[0]}"
wait "$remote" || { cat "$E2E_DIR/remote.log"; exit 1; }
go test -tags kind -count=1 -parallel 8 -timeout 20m -v "$@" ./e2e/kind
