package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (l *lab) growthSection() section {
	s := section{name: "growth", about: "time, and the built platform's peak memory, at one and ten times the size"}
	add := func(what string, size int, run func(context.Context, *cleanup, *program, int) ([]figure, error)) {
		for _, count := range []int{size / 10, size} {
			s.trials = append(s.trials, trial{fmt.Sprintf("%s-%d", what, count), func(ctx context.Context, undo *cleanup) ([]figure, error) {
				p, err := l.startProgram(ctx, undo, nil)
				if err != nil {
					return nil, err
				}
				return run(ctx, undo, p, count)
			}})
		}
	}
	add("backlog", l.backlog, l.drainBacklog)
	add("mirror", l.mirrored, l.syncMirror)
	return s
}

// peak is the most memory that a process was seen to hold.
type peak struct {
	pid int
	mib float64
}

func (p *peak) look() error {
	mib, err := residentMiB(p.pid)
	p.mib = max(p.mib, mib)
	return err
}

func (l *lab) drainBacklog(ctx context.Context, undo *cleanup, p *program, commands int) ([]figure, error) {
	name := clusterName(0)
	if err := l.bareClient(undo, p.url).register(ctx, name, p.joinToken); err != nil {
		return nil, err
	}
	producer, err := platform.New(ctx, platform.Config{DatabaseURL: p.db.url})
	if err != nil {
		return nil, err
	}
	undo.add(func() { _ = producer.Close() })
	sender, items := platform.NewSender[work, struct{}](producer, commandWork), slices.Repeat([]work{newWork()}, bulkSize)
	if err := forEach(commands/bulkSize, func(int) error { _, err := sender.EnqueueMany(ctx, name, items); return err }); err != nil {
		return nil, err
	}
	if _, err := l.startOperators(undo, p.operators(0, 1)); err != nil {
		return nil, err
	}
	memory := peak{pid: p.PID()}
	elapsed, err := until(ctx, idleGap, func() (bool, error) {
		left, err := p.admin.ListCommands(ctx, name, admin.CommandFilter{Unfinished: true, NewestFirst: true}, admin.Page{Size: 1})
		if err != nil {
			return false, err
		}
		return len(left.Items) == 0, memory.look()
	})
	return []figure{{unitSeconds, elapsed.Seconds()}, {unitMemory, memory.mib}}, err
}

func (l *lab) syncMirror(ctx context.Context, undo *cleanup, p *program, objects int) ([]figure, error) {
	o := p.operators(0, 1)
	o.Objects = objects
	if _, err := l.startOperators(undo, o); err != nil {
		return nil, err
	}
	began, memory := time.Now(), peak{pid: p.PID()}
	if err := awaitFullSync(ctx, p.admin, clusterName(0), memory.look); err != nil {
		return nil, err
	}
	elapsed := time.Since(began)
	mirrored, err := p.db.count(ctx, "SELECT count(*) FROM tunnel_resource")
	if err == nil && mirrored != int64(objects) {
		err = fmt.Errorf("the mirror has %d objects", mirrored)
	}
	return []figure{{unitSeconds, elapsed.Seconds()}, {unitMemory, memory.mib}}, err
}
