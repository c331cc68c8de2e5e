package sse_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/sse"
)

func TestAppend(t *testing.T) {
	t.Parallel()
	for want, frame := range map[string]sse.Frame{
		"event: ping\ndata: {}\n\n":                   {Event: "ping", Data: []byte("{}")},
		"data: \n\n":                                  {},
		"data: a\ndata: b\ndata: c\ndata: \n\n":       {Data: []byte("a\r\nb\rc\n")},
		"data: \ndata: \ndata: event: disconnect\n\n": {Data: []byte("\n\nevent: disconnect")},
	} {
		got, err := sse.Append([]byte("before"), frame)
		require.NoError(t, err)
		require.Equal(t, "before"+want, string(got))
	}
}

func TestAppendRefusesALineBreakInTheName(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a\nb", "a\rb"} {
		got, err := sse.Append([]byte("before"), sse.Frame{Event: name})
		require.ErrorIs(t, err, sse.ErrEventName)
		require.Equal(t, "before", string(got))
	}
}
