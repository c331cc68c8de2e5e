package operator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/appbahn/tunnel/operator"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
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

// An operator with the built-in commands, and one of its own. It runs against
// a real API server, and a stand-in for the platform.
func ExampleAdd() {
	platform := startPlatform()
	kube := cluster.Config // In a program: config.GetConfigOrDie().
	ctx, stop := context.WithCancel(context.Background())

	options := manager.Options{
		LeaderElectionNamespace: "acme-system", LeaderElectionID: "acme-operator",
		Metrics: metricsserver.Options{BindAddress: "0"},
	}
	lease, err := operator.ElectLeader(kube, &options)
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := manager.New(kube, options)
	if err != nil {
		log.Fatal(err)
	}
	client, err := operator.Add(ctx, mgr, operator.Options{
		Tunnel:       tunnel.Config{PlatformURL: platform.URL, ClusterName: "eu-1", Logger: slog.New(slog.DiscardHandler)},
		Namespace:    "acme-system",
		AllowedKinds: []string{"ConfigMap"},
		SettingNames: map[string]string{"Options.AllowedKinds": "--kinds"},
		Lease:        lease,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := tunnel.Handle(client, "acme.example/backup", backup, tunnel.HandlerOptions[backupRequest]{Concurrent: true}); err != nil {
		log.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()

	ack := platform.Send("acme.example/backup", `{"database": "shop"}`)
	fmt.Println(ack.Status, string(ack.Payload))

	ack = platform.Send(protocol.CommandApply, `{"objects": [
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "greeting"}, "data": {"text": "hello"}},
		{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}]}`)
	var results protocol.ObjectResults
	if err := json.Unmarshal(ack.Payload, &results); err != nil {
		log.Fatal(err)
	}
	for _, object := range results.Objects {
		fmt.Println(object.ObjectRef, object.Outcome)
	}
	fmt.Println(ack.Status, ack.Message)

	stop()
	if err := <-stopped; err != nil {
		log.Fatal(err)
	}
	platform.Close()
	// Output:
	// Ok {"location":"s3://backups/shop"}
	// ConfigMap default/greeting created
	// ServiceAccount robot failed
	// PermissionDenied ServiceAccount robot: the kind ServiceAccount is not in the operator's --kinds (ConfigMap) (1 of 2 objects failed)
}

// Check fences a write of your own: only the process that leads gets nil.
func ExampleLease_Check() {
	kube := cluster.Config // In a program: config.GetConfigOrDie().
	ctx, stop := context.WithCancel(context.Background())

	options := manager.Options{
		LeaderElectionNamespace: "acme-system", LeaderElectionID: "acme-writer",
		Metrics: metricsserver.Options{BindAddress: "0"},
	}
	lease, err := operator.ElectLeader(kube, &options)
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := manager.New(kube, options)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("may write before the election:", lease.Check(ctx) == nil)

	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	<-mgr.Elected()
	fmt.Println("may write as the leader:", lease.Check(ctx) == nil)

	stop()
	if err := <-stopped; err != nil {
		log.Fatal(err)
	}
	fmt.Println("may write after the release:", lease.Check(context.Background()) == nil)
	// Output:
	// may write before the election: false
	// may write as the leader: true
	// may write after the release: false
}
