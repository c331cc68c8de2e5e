package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// envelopeBytes is room for what surrounds the objects in a request.
const envelopeBytes = 192

func addSourceFlags(cmd *cobra.Command, source *manifest.Source) {
	cmd.Flags().StringArrayVarP(&source.Paths, "filename", "f", nil, "a YAML or JSON file, a folder of them, or - for stdin; may be repeated")
	cmd.Flags().BoolVarP(&source.Recursive, "recursive", "R", false, "also read the folders within a folder")
	cmd.Flags().StringVarP(&source.Namespace, "namespace", "n", "", "the namespace of objects that name none")
}

// load reads the manifests and only then connects, so that a broken file is
// reported even where there is no platform.
func (a *app) load(source manifest.Source) ([]manifest.Object, error) {
	if len(source.Paths) == 0 {
		return nil, exitf(exitUsage, "name the manifests with -f FILE, -f FOLDER or -f -")
	}
	source.Stdin = a.process.Stdin
	objects, err := source.Load()
	if err != nil {
		return nil, withHint(badInput(err), "Nothing was sent.")
	}
	return objects, a.connect()
}

// batch is the objects of one command.
type batch []manifest.Object

// request takes an empty series for a change that is one command.
func (b batch) request(commandType protocol.CommandType, ttl durationFlag, series string) admin.CommandRequest {
	payload := []byte(`{"objects":[`)
	for i, object := range b {
		if i > 0 {
			payload = append(payload, ',')
		}
		payload = append(payload, object.JSON...)
	}
	payload = append(payload, ']')
	if series != "" {
		payload = fmt.Appendf(payload, `,"series":%q`, series)
	}
	return admin.CommandRequest{Type: commandType, Payload: append(payload, '}'), TTLSeconds: ttl.seconds()}
}

// split packs objects, in order, into as few commands as the platform's limits allow.
func split(objects []manifest.Object, commandType protocol.CommandType, info *admin.Info) ([]batch, error) {
	for _, object := range objects {
		if err := protocol.CheckComplete(object.JSON); err != nil {
			return nil, withHint(exitf(exitUsage, "%s: %s: %w", object.Position, object.Ref, err), "Nothing was sent.")
		}
	}
	batches, err := pack(objects, info)
	if len(batches) > 1 {
		return pack(ordered(objects, commandType), info)
	}
	return batches, err
}

// ordered sorts by phase, as the operator does within one command.
func ordered(objects []manifest.Object, commandType protocol.CommandType) []manifest.Object {
	phases := commandType.Phases()
	return slices.SortedStableFunc(slices.Values(objects), func(a, b manifest.Object) int {
		return cmp.Compare(slices.Index(phases, a.Ref.Phase()), slices.Index(phases, b.Ref.Phase()))
	})
}

func pack(objects []manifest.Object, info *admin.Info) ([]batch, error) {
	var batches []batch
	var room int64
	for _, object := range objects {
		size := int64(len(object.JSON)) + 1
		if size > info.MaxBodyBytes-envelopeBytes {
			return nil, withHint(exitf(exitUsage, "%s: %s takes %d bytes, and the platform's limit for a request is %d",
				object.Position, object.Ref, size+envelopeBytes, info.MaxBodyBytes), "Nothing was sent.")
		}
		if size > room || len(batches[len(batches)-1]) >= info.MaxCommandObjects {
			batches, room = append(batches, nil), info.MaxBodyBytes-envelopeBytes
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], object)
		room -= size
	}
	return batches, nil
}

// change is an apply, a delete or a diff for one cluster, which may take several commands.
type change struct {
	cluster     string
	commandType protocol.CommandType
	ttl         durationFlag
	// series makes the commands run one after another. It is set once there are several.
	series string
	// commands are those that are stored, and batches their objects.
	commands []admin.Command
	batches  []batch
}

// enqueueBatches stores the batches in order, and halves one that a proxy finds too large.
func (a *app) enqueueBatches(ctx context.Context, c *change, batches []batch) error {
	for len(batches) > 0 {
		if c.series == "" && len(batches) > 1 {
			c.series = rand.Text()
		}
		next := batches[0]
		command, err := a.enqueue(ctx, c.cluster, next.request(c.commandType, c.ttl, c.series))
		if problem, ok := errors.AsType[*protocol.Problem](err); ok && problem.Status == http.StatusRequestEntityTooLarge {
			if len(next) == 1 {
				return fmt.Errorf("%s: %s: %w", next[0].Position, next[0].Ref, err)
			}
			next = ordered(next, c.commandType)
			batches = slices.Concat([]batch{next[:len(next)/2], next[len(next)/2:]}, batches[1:])
			continue
		}
		if err != nil {
			return err
		}
		c.commands, c.batches, batches = append(c.commands, *command), append(c.batches, next), batches[1:]
	}
	return nil
}

// sendObjects is [app.send] for an apply or a delete, which may need several commands.
func (a *app) sendObjects(ctx context.Context, d delivery, commandType protocol.CommandType, objects []manifest.Object, then followUp) error {
	if err := a.checkTarget(d.target); err != nil {
		return err
	}
	info, err := a.info(ctx)
	if err != nil {
		return err
	}
	batches, err := split(objects, commandType, info)
	switch {
	case err != nil:
		return err
	case d.many() && len(batches) > 1:
		return withHint(exitf(exitUsage, "a change to many clusters is one command, of at most %d objects and %d bytes, and these %d objects need %d",
			info.MaxCommandObjects, info.MaxBodyBytes, len(objects), len(batches)), "Nothing was sent. Send the files in parts.")
	case d.many():
		return a.send(ctx, d, batches[0].request(commandType, d.ttl, ""), then)
	}
	cluster, err := a.cluster(ctx)
	if err != nil {
		return err
	}
	c := &change{cluster: cluster.Name, commandType: commandType, ttl: d.ttl}
	if err := a.enqueueBatches(ctx, c, batches); err != nil {
		for _, command := range c.commands {
			a.notef("Only a part was sent: command %s (%s) is stored and will run.", command.CorrelationID, command.Summary)
		}
		return err
	}
	if len(c.commands) > 1 {
		a.notef("The %d objects went as %d commands, in order, to stay within the limits of a request.", len(objects), len(c.commands))
	}
	return a.follow(ctx, d, cluster, c.commands, then)
}
