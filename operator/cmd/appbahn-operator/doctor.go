package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/appbahn/tunnel/operator/internal/doctor"
	"github.com/appbahn/tunnel/operator/internal/keystore"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/tunnel"
)

const maxWatch = 2 * time.Minute

func newDoctorCommand(s *settings, getenv func(string) string) *cobra.Command {
	var watch time.Duration
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the allowed kinds and the path to the platform, and name what fails",
		Long: "Doctor checks the RBAC of each allowed kind, and then DNS, the proxy, TLS, the clock, approval,\n" +
			"buffering and limits, with the operator's own settings.\nIt changes nothing and leaves a running session alone.",
		Example: "  kubectl -n appbahn-system exec deploy/appbahn-operator -- appbahn-operator doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.load(cmd.Flags(), getenv); err != nil {
				return err
			}
			if watch > maxWatch {
				return fmt.Errorf("--watch is %s, and may be %s at most", watch, maxWatch)
			}
			return s.translate(diagnose(cmd.Context(), s, watch, cmd.OutOrStdout()))
		},
	}
	newDefiner(cmd.Flags()).duration(&watch, "watch", "OPERATOR_DOCTOR_WATCH", 35*time.Second, "how long to hold a test stream, to find a cap on response time")
	return cmd
}

// diagnose prints each finding as it comes, and returns an error if any has failed.
func diagnose(ctx context.Context, s *settings, watch time.Duration, out io.Writer) error {
	config := s.options.Tunnel
	config.Logger = s.installLogger(ctx)
	kube, err := s.connect()
	if err == nil {
		config.Keys, config.ClusterUID, err = identity(ctx, kube, s.options.Namespace)
	}
	if err != nil {
		// The path can be checked without Kubernetes, and the key's check shows this error.
		config.Keys = unreadableKeys{err}
	}
	client, err := tunnel.New(config)
	if err != nil {
		return err
	}
	var kinds []tunnel.Finding
	if kube != nil {
		kinds = doctor.Kinds(ctx, kube, scope.Settings{
			OwnNamespace: s.options.Namespace, Kinds: s.options.AllowedKinds,
			AllowedNamespaces: s.options.AllowedNamespaces, DeniedNamespaces: s.options.DeniedNamespaces,
		})
	}
	var failure error
	for _, findings := range []iter.Seq[tunnel.Finding]{slices.Values(kinds), client.Diagnose(ctx, watch)} {
		for finding := range findings {
			if _, err := fmt.Fprintln(out, s.names.Translate(finding.String())); err != nil {
				return err
			}
			if finding.Verdict == tunnel.VerdictFailed {
				failure = errors.New("a check failed")
			}
		}
	}
	return failure
}

// identity returns what the running operator is known by. The store never writes on a Load.
func identity(ctx context.Context, kube *rest.Config, namespace string) (keys tunnel.KeyStore, clusterUID string, err error) {
	client, err := corev1.NewForConfig(kube)
	if err != nil {
		return nil, "", fmt.Errorf("make the Kubernetes client: %w", err)
	}
	clusterUID, err = keystore.ClusterUID(ctx, client)
	return keystore.New(client, namespace), clusterUID, err
}

// unreadableKeys is a key store that always fails with its cause.
type unreadableKeys struct{ cause error }

func (u unreadableKeys) Load(context.Context) (tunnel.Keys, error) { return tunnel.Keys{}, u.cause }

func (u unreadableKeys) Update(context.Context, func(tunnel.Keys) tunnel.Keys) (tunnel.Keys, error) {
	return tunnel.Keys{}, u.cause
}
