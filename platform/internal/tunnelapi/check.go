package tunnelapi

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol"
)

const (
	maxCheckSeconds = 120

	checkKeepalive = "event: " + protocol.FrameKeepalive + "\ndata: {}\n\n"
	checkEnd       = "event: " + protocol.FrameDisconnect + "\ndata: " + `{"reason":"shutdown","retryAfterMs":0}` + "\n\n"
)

func (a *API) checkUpload(c echo.Context, caller *cluster.Caller) error {
	size, err := a.Body.Copy(c, io.Discard)
	if err != nil {
		return err
	}
	return web.Reply(c, func(context.Context) (protocol.CheckResponse, error) {
		return protocol.CheckResponse{
			ClusterName: caller.Cluster.Name, PublicKeyFingerprint: caller.Cluster.Fingerprint,
			ClusterUID: caller.Cluster.ClusterUID, ReceivedBytes: size, ServerTime: dbtime.Now(),
		}, nil
	})
}

// checkStream looks like the real stream to every proxy on the way.
func (a *API) checkStream(c echo.Context, _ *cluster.Caller) error {
	seconds, err := strconv.Atoi(cmp.Or(c.QueryParam("seconds"), "0"))
	if err != nil || seconds < 0 {
		return refusal.Invalid("seconds must be a whole number from 0")
	}
	setStreamHeaders(c.Response().Header())
	sink := newResponseSink(c, a.writeTimeout())
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for left := min(seconds, maxCheckSeconds); ; left-- {
		if err := sink.Write([]byte(checkKeepalive)); err != nil {
			return err
		}
		if left == 0 {
			return sink.Write([]byte(checkEnd))
		}
		select {
		case <-ticker.C:
		case <-c.Request().Context().Done():
			return nil
		}
	}
}
