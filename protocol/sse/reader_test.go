package sse_test

import (
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/sse"
)

const bom = "\xef\xbb\xbf"

// read is one result of Next, in a form that compares and prints well.
type read struct {
	event, data string
	tooLarge    bool
}

func readAll(t require.TestingT, source io.Reader, limit int) []read {
	var reads []read
	for reader := sse.NewReader(source, limit); ; {
		frame, err := reader.Next()
		if large, ok := errors.AsType[*sse.FrameTooLargeError](err); ok {
			reads = append(reads, read{event: large.Event, data: string(large.Head), tooLarge: true})
			continue
		}
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return reads
		}
		reads = append(reads, read{event: frame.Event, data: string(frame.Data)})
	}
}

func message(data string) read { return read{event: "message", data: data} }

func TestReaderFollowsWHATWG(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stream string
		want   []read
	}{
		"LF":                           {"event: a\ndata: 1\n\n", []read{{event: "a", data: "1"}}},
		"CR":                           {"event: a\rdata: 1\r\r", []read{{event: "a", data: "1"}}},
		"CRLF":                         {"event: a\r\ndata: 1\r\n\r\n", []read{{event: "a", data: "1"}}},
		"LF then CR are two line ends": {"data: 1\n\rdata: 2\r\n\n", []read{message("1"), message("2")}},
		"a leading BOM is dropped":     {bom + "data: 1\n\n", []read{message("1")}},
		"only one BOM is dropped":      {bom + bom + "data: 1\n\ndata: 2\n\n", []read{message("2")}},
		"a later BOM stays":            {"\n" + bom + "data: 1\n\ndata: " + bom + "\n\n", []read{message(bom)}},
		"the space is optional":        {"data:1\n\n", []read{message("1")}},
		"only one space is dropped":    {"data:  1 \n\n", []read{message(" 1 ")}},
		"a tab is not dropped":         {"data:\t1\n\n", []read{message("\t1")}},
		"later colons are data":        {"data: a: b\n\n", []read{message("a: b")}},
		"data lines join with LF":      {"data: 1\r\ndata\rdata: 3\n\n", []read{message("1\n\n3")}},
		"empty data is a frame":        {"data\n\ndata:\ndata:\n\n", []read{message(""), message("\n")}},
		"comments":                     {":\n\n: data: 0\ndata: 1\n:x\ndata: 2\n\n", []read{message("1\n2")}},
		"other fields are ignored":     {"id: 7\nretry: 5\nData: 0\ndata : 0\ndata: 1\n\n", []read{message("1")}},
		"the last name wins":           {"event: a\ndata: 1\nevent: b\n\n", []read{{event: "b", data: "1"}}},
		"a name does not carry over":   {"event: a\ndata: 1\n\ndata: 2\n\n", []read{{event: "a", data: "1"}, message("2")}},
		"no data, no frame":            {"event: a\n\ndata: 1\n\n", []read{message("1")}},
		"NUL is kept":                  {"data: a\x00b\n\n", []read{message("a\x00b")}},
		"Unicode breaks are data":      {"data: a\u2028b\u0085c\n\n", []read{message("a\u2028b\u0085c")}},
		"an unfinished frame":          {"data: 1\n\ndata: 2\n", []read{message("1")}},
		"an unfinished line":           {"data: 1\n\ndata: 2", []read{message("1")}},
		"an empty stream":              {"", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.Equal(t, c.want, readAll(t, strings.NewReader(c.stream), 100))
			require.Equal(t, c.want, readAll(t, iotest.OneByteReader(strings.NewReader(c.stream)), 100))
			require.Equal(t, c.want, readAll(t, iotest.DataErrReader(strings.NewReader(c.stream)), 100))
		})
	}
}

func TestAFrameEndedByCRDoesNotWaitForTheNextByte(t *testing.T) {
	t.Parallel()
	broken := errors.New("read past the frame")
	reader := sse.NewReader(io.MultiReader(strings.NewReader("data: 1\r\r"), iotest.ErrReader(broken)), 100)
	frame, err := reader.Next()
	require.NoError(t, err)
	require.Equal(t, "1", string(frame.Data))
	_, err = reader.Next()
	require.ErrorIs(t, err, broken)
}

func TestFrameLimit(t *testing.T) {
	t.Parallel()
	const limit = 100_000 // Past bufio.Scanner's 64 KiB.
	full := strings.Repeat("x", limit)
	skipped := read{event: "big", data: full[:256], tooLarge: true}
	for name, c := range map[string]struct {
		data string
		want read
	}{
		"at the limit":           {"data: " + full + "\n", read{event: "big", data: full}},
		"one byte over":          {"data: " + full + "x\n", skipped},
		"over by the joining LF": {"data: " + full + "\ndata\n", skipped},
		"over in many lines":     {strings.Repeat("data: "+full[:1000]+"\n", 200), skipped},
		"a comment is free":      {":" + full + full + "\ndata: 1\n", read{event: "big", data: "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stream := "event: big\n" + c.data + "\ndata: next\n\n"
			require.Equal(t, []read{c.want, message("next")}, readAll(t, strings.NewReader(stream), limit))
		})
	}
}

func TestAnOversizeFrameCostsOnlyTheLimitInMemory(t *testing.T) {
	stream := "event: big\ndata: " + strings.Repeat("x", 32<<20) + "\n" + strings.Repeat("data: y\n", 1<<20) + "\n"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := sse.NewReader(strings.NewReader(stream), 1024).Next()
	runtime.ReadMemStats(&after)
	require.EqualError(t, err, `sse: a "big" frame is over the limit of 1024 bytes`)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
