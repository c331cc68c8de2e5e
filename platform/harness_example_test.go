package platform_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
	"github.com/appbahn/tunnel/protocol/token"
)

// The examples have no testing.T, so they have these helpers of their own.

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// startPlatform takes the steps that the package's example shows.
func startPlatform(config platform.Config) (p *platform.Platform, url string, stop func()) {
	dir, err := os.MkdirTemp("", "platform")
	check(err)
	config.DataDir, config.Approve, config.Logger = dir, approveByJoinToken, slog.New(slog.DiscardHandler)
	ctx, cancel := context.WithCancel(context.Background())
	p, err = platform.New(ctx, config)
	check(err)
	server := httptest.NewServer(p.TunnelHandler())
	var running sync.WaitGroup
	running.Go(func() { check(p.Start(ctx)) })
	return p, server.URL, func() {
		cancel()
		running.Wait()
		server.Close()
		check(errors.Join(p.Close(), os.RemoveAll(dir)))
	}
}

// exampleCluster stands in for an operator, which this module may not import.
type exampleCluster struct {
	url, name, bearer string
	frames            *sse.Reader
}

// joinCluster registers and opens a stream, which ends with the platform.
func joinCluster(url, name string) *exampleCluster {
	key, now := sharedKeys()[0], time.Now()
	bearer, err := token.Mint(key, token.Claims{ClusterName: name, InstanceID: "pod", IssuedAt: now, ExpiresAt: now.Add(token.MaxLifetime)})
	check(err)
	c := &exampleCluster{url: url + protocol.BasePath, name: name, bearer: bearer}
	c.post(protocol.PathRegister, protocol.RegisterRequest{
		ClusterName: name, PublicKey: string(token.EncodePublicKey(&key.PublicKey)), JoinToken: "open sesame",
	})
	c.frames = sse.NewReader(c.call(http.MethodGet, protocol.PathCommands+"?clusterName="+name, nil), 1<<20)
	return c
}

// answer reads the stream up to the command with that id, prints it and acks it.
func (c *exampleCluster) answer(id string, response protocol.Response) {
	for {
		frame, err := c.frames.Next()
		check(err)
		var command protocol.Command
		check(json.Unmarshal(frame.Data, &command))
		if command.CorrelationID == id {
			fmt.Println(c.name, "received", frame.Event, string(command.Payload))
			c.post(protocol.PathCommands+"/"+id+"/ack", protocol.AckRequest{Response: response})
			return
		}
	}
}

func (c *exampleCluster) report(event string) {
	c.post(protocol.PathEvents, protocol.EventsRequest{ClusterName: c.name, Events: []json.RawMessage{[]byte(event)}})
}

func (c *exampleCluster) post(path string, body any) {
	check(c.call(http.MethodPost, path, bytes.NewReader(encode(body))).Close())
}

func (c *exampleCluster) call(method, path string, body io.Reader) io.ReadCloser {
	request, err := http.NewRequest(method, c.url+path, body)
	check(err)
	request.Header.Set("Authorization", "Bearer "+c.bearer)
	response, err := http.DefaultClient.Do(request)
	check(err)
	if response.StatusCode >= http.StatusBadRequest {
		panic(protocol.ReadProblem(response))
	}
	return response.Body
}
