package tunnel

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestOurOwnCommandsTakeTheShortWay(t *testing.T) {
	data, err := json.Marshal(protocol.Command{CorrelationID: "id", Sequence: 7, Payload: []byte(`{"a":{}}`)})
	require.NoError(t, err)
	_, _, ok := splitCommand(data)
	require.True(t, ok)
}

func FuzzShortWayAgreesWithJSON(f *testing.F) {
	for _, seed := range []string{
		`{"correlationId":"id","sequence":1,"payload":{"a":1}}`,
		`{"correlationId":"id","sequence":1,"payload":{},"later":{}}`,
		`{"correlationId":"\u0069d","sequence":1,"payload":{}}`,
		`{"correlationId":"id","between":"x","sequence":1,"payload":{}}`,
		`{"correlationId":"id","sequence":+1,"payload":{}}`,
		`{"correlationId":"id","sequence":1,"payload":{"a":}}`,
		`{"correlationId":"id","sequence":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want protocol.Command
		var got command[json.RawMessage]
		wantErr, err := json.Unmarshal(data, &want), got.decode(data)
		require.Equal(t, wantErr == nil, err == nil)
		if err == nil {
			require.Equal(t, want, protocol.Command{CorrelationID: got.CorrelationID, Sequence: got.Sequence, Payload: got.Payload})
		}
	})
}
