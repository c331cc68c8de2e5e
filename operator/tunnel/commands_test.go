package tunnel

import (
	"encoding/json"
	"testing"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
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
	Tagged   time.Duration     `json:"tagged,format:nano"`
	Labels   map[string]string `json:"labels"`
	Opaque   any               `json:"opaque"`
	Next     *everyKind        `json:"next"`
	Untagged [2]int
}

func FuzzPayloadsDecodeAsWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"text":"a\u00e9\ud83d\ude00\n\ud800","small":-128,"big":18446744073709551615,"quoted":"7","real":1e-3}`,
		`{"flag":true,"bytes":"aGk=","time":"2026-01-02T03:04:05.6+01:00","raw":[{"a": 1},null]}`,
		`{"labels":{"a":"b","c":null},"opaque":[1,{"a":"b"}],"next":{"TEXT":"x","untagged":[1,2,3]},"unknown":{}}`,
		`{"small":128}`, `{"wait":"5s"}`, `{"wait":5,"tagged":5}`, `{"big":18446744073709551616}`, `{"big":99999999999999999999}`, `{"big":30000000000000000000}`, `{"small":1.0}`, `{"text":}`, `null`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		data := []byte(`{"correlationId":"id","sequence":1,"payload":` + payload + `}`)
		var want, got command[everyKind]
		wantErr, err := json.Unmarshal(data, &want), jsonv2.Unmarshal(data, &got, decodeOptions)
		// The two word some refusals differently.
		require.Equal(t, wantErr == nil, err == nil, "%v, but %v", wantErr, err)
		require.Equal(t, want, got)
	})
}

func TestAPayloadMayHoldANumberAsWritten(t *testing.T) {
	var got command[[]json.Number]
	require.NoError(t, jsonv2.Unmarshal([]byte(`{"correlationId":"id","payload":[1.50,"2e3",null]}`), &got, decodeOptions))
	require.Equal(t, command[[]json.Number]{CorrelationID: "id", Payload: []json.Number{"1.50", "2e3", ""}}, got)
	require.ErrorContains(t, jsonv2.Unmarshal([]byte(`{"payload":[true]}`), &got, decodeOptions), "cannot unmarshal bool")

	var quoted command[struct {
		Number *json.Number `json:"number,string"`
	}]
	require.NoError(t, jsonv2.Unmarshal([]byte(`{"payload":{"number":"7"}}`), &quoted, decodeOptions))
	require.EqualValues(t, "7", *quoted.Payload.Number)
}

func TestARefusalNamesTheField(t *testing.T) {
	err := jsonv2.Unmarshal([]byte(`{"payload":{"next":{"small":128}}}`), &command[everyKind]{}, decodeOptions)
	require.EqualError(t, err, "json: cannot unmarshal number 128 into Go struct field .payload.next.small of type int8")
}
