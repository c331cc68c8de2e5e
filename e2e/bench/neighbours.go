package main

import (
	"context"
	"slices"

	"github.com/appbahn/tunnel/protocol/admin"
)

func (l *lab) neighboursSection() section {
	return section{name: "neighbours", about: "one cluster's delivery beside another that behaves badly", trials: []trial{
		l.delivery("alone", l.tunnel(site{clusters: 1})),
		l.delivery("floods-events", l.tunnel(site{clusters: 1, neighbour: l.floodingNeighbour})),
		l.delivery("does-not-read", l.tunnel(site{clusters: 1, neighbour: l.stalledNeighbour})),
	}}
}

func (l *lab) floodingNeighbour(ctx context.Context, undo *cleanup, r *replica) error {
	if _, err := l.startOperators(undo, operators{URLs: []string{r.url}, First: 1, Count: 1, Objects: l.mirrored / 10, Flood: true}); err != nil {
		return err
	}
	return awaitFullSync(ctx, r.admin, clusterName(1), func() error { return nil })
}

// awaitFullSync waits for a cluster's full sync, and calls meanwhile each time it checks.
func awaitFullSync(ctx context.Context, client *admin.Client, name string, meanwhile func() error) error {
	_, err := until(ctx, idleGap, func() (bool, error) {
		cluster, err := client.GetCluster(ctx, name)
		// The cluster is not found until its operator has registered.
		return err == nil && !cluster.LastFullSyncAt.IsZero(), meanwhile()
	})
	return err
}

// stalledNeighbour adds a cluster that opens a stream and never reads it, with far
// more commands than its socket holds.
func (l *lab) stalledNeighbour(ctx context.Context, undo *cleanup, r *replica) error {
	client, name := l.bareClient(undo, r.url), clusterName(1)
	if err := client.register(ctx, name, ""); err != nil {
		return err
	}
	bearer, err := l.mint(name)
	if err != nil {
		return err
	}
	if err := client.open(ctx, name, bearer); err != nil {
		return err
	}
	large := newWork()
	for range 6 {
		large.Data += large.Data
	}
	_, err = r.work.EnqueueMany(ctx, name, slices.Repeat([]work{large}, l.backlog/100))
	return err
}
