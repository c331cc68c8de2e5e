package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/manifest"
	"github.com/appbahn/tunnel/protocol"
)

func (a *app) deleteCommand() *cobra.Command {
	var (
		source manifest.Source
		d      delivery
	)
	cmd := &cobra.Command{
		Use:   "delete (-f FILE | KIND NAME)",
		Short: "Delete objects from one cluster or from many",
		Long:  "Delete objects from one cluster or from many. An object that is already absent counts as deleted.",
		Example: `  appbahnctl delete -f app.yaml
  appbahnctl delete app web -n shop
  appbahnctl delete -f app.yaml -l env=prod`,
		Args:              arguments(0, 2),
		ValidArgsFunction: a.completeObjects,
		RunE: a.offline(func(ctx context.Context, args []string) error {
			objects, err := a.objectsToDelete(ctx, source, d.target, args)
			if err != nil {
				return err
			}
			// Only the identity travels, so that no Secret's data is sent.
			for i, object := range objects {
				if objects[i].JSON, err = json.Marshal(object.Ref); err != nil {
					return fmt.Errorf("%s: %w", object.Ref, err)
				}
			}
			return a.sendObjects(ctx, d, protocol.CommandDelete, objects, nil)
		}),
	}
	addSourceFlags(cmd, &source)
	d.addFlags(cmd)
	return cmd
}

func (a *app) objectsToDelete(ctx context.Context, source manifest.Source, t target, args []string) ([]manifest.Object, error) {
	if len(args) == 0 {
		objects, err := a.load(source)
		for i := range objects {
			objects[i].Ref.UID = "" // an exported manifest names one cluster's incarnation
		}
		return objects, err
	}
	query, err := parseObjectQuery(args, source.Namespace)
	if err != nil {
		return nil, err
	}
	if len(source.Paths) > 0 || query.name == "" || t.many() {
		return nil, exitf(exitUsage, "use either -f FILE, or KIND NAME for one object in one cluster")
	}
	if err := a.connect(); err != nil {
		return nil, err
	}
	_, resource, err := a.findOne(ctx, query)
	if err != nil {
		return nil, err
	}
	return []manifest.Object{{Ref: refOf(resource), Position: manifest.Position{File: "the command line"}}}, nil
}
