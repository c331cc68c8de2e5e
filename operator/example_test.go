package operator_test

import (
	"context"
	"log"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/appbahn/tunnel/operator"
	"github.com/appbahn/tunnel/operator/tunnel"
)

type backupRequest struct {
	Database string `json:"database"`
}

type backupResult struct {
	Location string `json:"location"`
}

func backup(_ context.Context, request backupRequest) (backupResult, error) {
	return backupResult{Location: "s3://backups/" + request.Database}, nil
}

// An operator with the built-in commands, and one of its own.
func ExampleAdd() {
	ctx, kube := signals.SetupSignalHandler(), config.GetConfigOrDie()
	options := manager.Options{LeaderElectionNamespace: "acme-system", LeaderElectionID: "acme-operator"}
	lease, err := operator.ElectLeader(kube, &options)
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := manager.New(kube, options)
	if err != nil {
		log.Fatal(err)
	}
	client, err := operator.Add(ctx, mgr, operator.Options{
		Tunnel:       tunnel.Config{PlatformURL: "https://platform.acme.example", ClusterName: "eu-1"},
		Namespace:    "acme-system",
		AllowedKinds: []string{"ConfigMap", "*.acme.example"},
		Lease:        lease,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := tunnel.Handle(client, "acme.example/backup", backup, tunnel.HandlerOptions[backupRequest]{Concurrent: true}); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctx); err != nil {
		log.Fatal(err)
	}
}
