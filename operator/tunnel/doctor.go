package tunnel

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// Diagnose checks the path to the platform hop by hop, and stops at the first
// failure. It registers nothing, writes no key and leaves a running operator's
// session alone. watch is how long to hold a test stream open, from 3 s to
// 2 minutes: a cap on response time shows only if it is shorter.
func (c *Client) Diagnose(ctx context.Context, watch time.Duration) iter.Seq[Finding] {
	return func(yield func(Finding) bool) {
		d := &doctor{Client: c, watch: min(max(watch, 3*time.Second), 2*time.Minute)}
		for _, check := range []func(context.Context) []Finding{
			d.checkDNS, d.checkPath, d.checkClock, d.checkApproval, d.checkBodyLimit, d.checkStream,
		} {
			for _, finding := range check(ctx) {
				if !yield(finding) || finding.Verdict == VerdictFailed {
					return
				}
			}
		}
	}
}

type doctor struct {
	*Client
	watch time.Duration
	key   *rsa.PrivateKey
}

func (d *doctor) checkClock(context.Context) []Finding {
	skew := d.api.clockSkew().Round(time.Second)
	if skew.Abs() <= notableSkew {
		return []Finding{passed("clock", "%s from the platform's", skew.Abs())}
	}
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	return []Finding{warned("clock", fmt.Sprintf("%s %s the platform's", skew.Abs(), direction),
		"The operator corrects for this. Check time synchronisation at both ends.")}
}

func (d *doctor) checkApproval(ctx context.Context) []Finding {
	const check = "approval"
	stored, err := d.config.Keys.Load(ctx)
	if err != nil {
		return []Finding{failed(check, fmt.Errorf("load the key: %w", err), "Run this where the operator runs, with its settings.")}
	}
	if stored.Current == nil {
		return []Finding{failed(check, errors.New("there is no key yet"), "Start the operator, which makes one and registers it.")}
	}
	d.key = stored.Current
	reply, err := d.api.check(ctx, d.key, 0)
	// The first use of a next key retires the current one, so it comes second.
	if stored.Next != nil && link.PlatformStatusOf(err) == http.StatusUnauthorized {
		if nextReply, nextErr := d.api.check(ctx, stored.Next, 0); nextErr == nil {
			d.key, reply, err = stored.Next, nextReply, nil
		}
	}
	switch {
	case err != nil:
		return []Finding{failed(check, err, d.approvalRemedy(err))}
	case reply.ClusterUID != "" && d.config.ClusterUID != "" && reply.ClusterUID != d.config.ClusterUID:
		return []Finding{failed(check, fmt.Errorf("the key belongs to another cluster, with the UID %s", reply.ClusterUID),
			"If it was copied, give this cluster its own name and key. If the cluster was rebuilt, run: "+d.approveCommand(d.key))}
	}
	return []Finding{passed(check, "cluster %s, key %s", reply.ClusterName, reply.PublicKeyFingerprint)}
}

func (d *doctor) approvalRemedy(err error) string {
	switch {
	case protocol.HasCode(err, protocol.CodePending):
		return "Ask an admin of the platform to run: " + d.approveCommand(d.key)
	case protocol.HasCode(err, protocol.CodeRevoked):
		return "An admin revoked this cluster. To let it back in: " + d.approveCommand(d.key)
	case protocol.HasCode(err, protocol.CodeUnauthenticated):
		return "Start the operator so that it registers, check the cluster's name, " +
			"and check that no proxy removes the Authorization header."
	}
	return "Check the logs of the platform and of the proxy in front of it."
}

func (d *doctor) checkBodyLimit(ctx context.Context) []Finding {
	const check = "body limit"
	var refusal error
	for size := d.config.MaxUploadBytes; size >= minUploadBytes; size /= 2 {
		_, err := d.api.check(ctx, d.key, size)
		switch {
		case err != nil:
			refusal = err
		case refusal == nil:
			return []Finding{passed(check, "an upload of %d KiB passes", size>>10)}
		default:
			return []Finding{warned(check, fmt.Sprintf("%d KiB passes, but not %d KiB: %v", size>>10, size>>9, refusal),
				"The operator splits its uploads, and cuts objects that still do not fit. Raise the proxy's body limit to 1 MiB.")}
		}
	}
	return []Finding{failed(check, refusal, "Raise the proxy's body limit to 1 MiB.")}
}
