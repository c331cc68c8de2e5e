#!/usr/bin/env bash
# Usage: fetch-tool.sh helm|kubectl|kustomize VERSION FOLDER
# Takes conda-forge's build where micromamba is installed, and else the makers' own.
set -euo pipefail

tool=$1 version=$2 folder=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

from_conda() {
	local package
	case $tool in
	helm) package=kubernetes-helm ;;
	kubectl) package=kubernetes-client ;;
	*) package=$tool ;;
	esac
	command -v micromamba >/dev/null &&
		micromamba create --quiet --yes --no-deps --prefix "$scratch/conda" \
			--override-channels --channel conda-forge "$package=$version" &&
		cp -L "$scratch/conda/bin/$tool" "$scratch/$tool"
}

go_install() { GOBIN=$scratch GOWORK=off go install "$1@v$version"; }

# Kubernetes cannot be built by `go install`.
download_kubectl() {
	local url sum=(sha256sum)
	url=https://dl.k8s.io/release/v$version/bin/$(go env GOHOSTOS)/$(go env GOHOSTARCH)/kubectl
	command -v sha256sum >/dev/null || sum=(shasum -a 256)
	curl --fail --silent --show-error --location --output "$scratch/kubectl" "$url"
	echo "$(curl --fail --silent --show-error --location "$url.sha256")  $scratch/kubectl" | "${sum[@]}" -c - >/dev/null
}

if ! from_conda; then
	case $tool in
	helm) go_install helm.sh/helm/v4/cmd/helm ;;
	kubectl) download_kubectl ;;
	kustomize) go_install sigs.k8s.io/kustomize/kustomize/v5 ;;
	esac
fi
mkdir -p "$folder"
install -m 755 "$scratch/$tool" "$folder/$tool"
