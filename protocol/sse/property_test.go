package sse_test

import (
	"cmp"
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/appbahn/tunnel/protocol/sse"
)

// TestMain fixes the seed before the flags are parsed, so -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "1000") != nil {
		panic("rapid's flags have changed")
	}
	os.Exit(m.Run())
}

func awkwardText() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{
		"data", "data:", "data: ", "event: ", ":", " ", "\n", "\n\n", "\r", "\r\n", bom, "\xef", "\x00", "é", "x",
		"data: x\n", "data: y\r\n\r\n", strings.Repeat("z", 2047),
	})
	return rapid.Map(rapid.SliceOfN(pieces, 0, 60), func(parts []string) string { return strings.Join(parts, "") })
}

// inPieces returns a reader whose reads take the given sizes in turn.
func inPieces(stream string, sizes ...int) io.Reader {
	var pieces []io.Reader
	for i := 0; stream != ""; i++ {
		size := min(sizes[i%len(sizes)], len(stream))
		pieces = append(pieces, strings.NewReader(stream[:size]))
		stream = stream[size:]
	}
	return io.MultiReader(pieces...)
}

func withLF(text string) string { return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) }

// model parses a whole stream in the plainest way, with no limit.
func model(stream string) []read {
	var reads []read
	var event string
	var data []string
	lines := strings.Split(withLF(strings.TrimPrefix(stream, bom)), "\n")
	for _, line := range lines[:len(lines)-1] {
		switch name, value, _ := strings.Cut(line, ":"); {
		case line == "":
			if data != nil {
				reads = append(reads, read{event: cmp.Or(event, "message"), data: strings.Join(data, "\n")})
			}
			event, data = "", nil
		case name == "event":
			event = strings.TrimPrefix(value, " ")
		case name == "data":
			data = append(data, strings.TrimPrefix(value, " "))
		}
	}
	return reads
}

func checkStream(t require.TestingT, stream string, limit int, sizes ...int) {
	want := model(stream)
	require.Equal(t, want, readAll(t, inPieces(stream, sizes...), len(stream)))

	limited := readAll(t, inPieces(stream, sizes...), limit)
	require.Equal(t, readAll(t, strings.NewReader(stream), limit), limited)
	require.Len(t, limited, len(want))
	for i, got := range limited {
		if !got.tooLarge {
			require.Equal(t, want[i], got)
			require.LessOrEqual(t, len(got.data), limit)
		}
	}
}

func TestAnySplitGivesTheSameFrames(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		checkStream(t, awkwardText().Draw(t, "stream"), rapid.IntRange(0, 5000).Draw(t, "limit"),
			rapid.SliceOfN(rapid.IntRange(1, 5000), 1, 8).Draw(t, "sizes")...)
	})
}

func TestWrittenFramesReadBackAndACutStreamGivesNoHalfFrame(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var stream []byte
		var want []read
		for _, data := range rapid.SliceOfN(awkwardText(), 1, 4).Draw(t, "data") {
			event := rapid.StringMatching(`[ :a-z/]{1,8}`).Draw(t, "event")
			var err error
			stream, err = sse.Append(stream, sse.Frame{Event: event, Data: []byte(data)})
			require.NoError(t, err)
			want = append(want, read{event: event, data: withLF(data)})
		}
		require.Equal(t, want, readAll(t, strings.NewReader(string(stream)), len(stream)))

		cut := rapid.IntRange(0, len(stream)-1).Draw(t, "cut")
		got := readAll(t, strings.NewReader(string(stream[:cut])), len(stream))
		require.Less(t, len(got), len(want))
		require.True(t, slices.Equal(want[:len(got)], got))
	})
}

func FuzzReader(f *testing.F) {
	f.Add(bom+"event: a\r\ndata: 1\rdata\n\n: comment\ndata:2\n\n", uint8(3), uint8(0))
	f.Add("event: a-name-over-the-limit\nevent:\ndata: "+strings.Repeat("x", 40)+"\r\r\ndata", uint8(8), uint8(6))
	f.Fuzz(func(t *testing.T, stream string, limit, size uint8) {
		checkStream(t, stream, int(limit), int(size)+1)
	})
}
