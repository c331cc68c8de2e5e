package tunnel

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// everyKind has a field for each way that a payload may be declared.
type everyKind struct {
	Text     string            `json:"text"`
	Small    int8              `json:"small"`
	Big      uint64            `json:"big"`
	Quoted   int               `json:"quoted,string"`
	Real     float64           `json:"real"`
	Flag     *bool             `json:"flag"`
	Bytes    []byte            `json:"bytes"`
	Time     time.Time         `json:"time"`
	Raw      []json.RawMessage `json:"raw"`
	Wait     time.Duration     `json:"wait"`
	Tagged   *tagged           `json:"tagged"`
	Labels   map[string]string `json:"labels"`
	Opaque   any               `json:"opaque"`
	Next     *everyKind        `json:"next"`
	Untagged [2]int
}

// tagged has tags that encoding/json ignores. It is apart from everyKind, so that
// a payload without it is left to the fast decoder.
type tagged struct {
	Wait    time.Duration `json:"wait,format:sec"`
	Bytes   []byte        `json:"bytes,format:hex"`
	Unknown string        `json:"unknown,format:email"`
}

func FuzzPayloadsDecodeAsWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"text":"a\u00e9\ud83d\ude00\n\ud800","small":-128,"big":18446744073709551615,"quoted":"7","real":1e-3}`,
		`{"flag":true,"bytes":"aGk=","time":"2026-01-02T03:04:05.6+01:00","raw":[{"a": 1},null]}`,
		`{"labels":{"a":"b","c":null},"opaque":[1,{"a":"b"}],"next":{"TEXT":"x","untagged":[1,2,3]},"unknown":{}}`,
		`{"small":128}`, `{"wait":"5s"}`, `{"wait":5}`, `{"big":18446744073709551616}`, `{"big":99999999999999999999}`, `{"big":30000000000000000000}`, `{"small":1.0}`, `{"text":}`, `null`,
		`{"tagged":{"wait":5,"bytes":"abcd","unknown":"a"}}`, `{"tagged":{"wait":0.5}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		data := []byte(`{"correlationId":"id","sequence":1,"payload":` + payload + `}`)
		var want command[everyKind]
		wantErr := json.Unmarshal(data, &want)
		got, err := decodeCommand[everyKind](data)
		require.Equal(t, wantErr, err)
		require.Equal(t, want, *got)
	})
}

func TestAFormatTagInAPayloadIsIgnored(t *testing.T) {
	got, err := decodeCommand[tagged]([]byte(`{"payload":{"wait":5,"bytes":"aGk=","unknown":"a"}}`))
	require.NoError(t, err)
	require.Equal(t, tagged{Wait: 5 * time.Nanosecond, Bytes: []byte("hi"), Unknown: "a"}, got.Payload)
}

func TestAPayloadMayHoldANumberAsWritten(t *testing.T) {
	got, err := decodeCommand[[]json.Number]([]byte(`{"correlationId":"id","payload":[1.50,"2e3",null]}`))
	require.NoError(t, err)
	require.Equal(t, command[[]json.Number]{CorrelationID: "id", Payload: []json.Number{"1.50", "2e3", ""}}, *got)
	_, err = decodeCommand[[]json.Number]([]byte(`{"payload":[true]}`))
	require.ErrorContains(t, err, "cannot unmarshal bool")

	quoted, err := decodeCommand[struct {
		Number *json.Number `json:"number,string"`
	}]([]byte(`{"payload":{"number":"7"}}`))
	require.NoError(t, err)
	require.EqualValues(t, "7", *quoted.Payload.Number)
}

func TestARefusalNamesTheField(t *testing.T) {
	_, err := decodeCommand[everyKind]([]byte(`{"payload":{"next":{"small":128}}}`))
	require.EqualError(t, err, "json: cannot unmarshal number 128 into Go struct field everyKind.payload.next.small of type int8")
}
