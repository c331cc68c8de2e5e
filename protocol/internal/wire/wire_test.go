package wire_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/internal/wire"
)

const original = `
openapi: 3.0.3
servers: [{url: /api}]
paths:
  /ack:
    post:
      parameters: [{name: after, in: query, schema: {type: integer}}]
      responses: {"204": {description: stored}}
components:
  schemas:
    Ack:
      type: object
      required: [id]
      properties:
        id: {type: string}
        status: {type: string, enum: [Ok, Failed]}
      example: {id: first}
`

func describe(t *testing.T, replacements ...string) wire.Frozen {
	t.Helper()
	frozen, err := wire.Describe([]byte(strings.NewReplacer(replacements...).Replace(original)))
	require.NoError(t, err)
	return frozen
}

func TestARemovalOrAChangeOfShapeIsABreak(t *testing.T) {
	t.Parallel()
	for want, change := range map[string][]string{
		"POST /ack was removed":                                        {"/ack", "/acks"},
		"POST /ack 204 was removed":                                    {"204", "200"},
		"POST /ack query:after was removed":                            {"name: after", "name: since"},
		"server was /api, and is now /v2":                              {"/api", "/v2"},
		"Ack status was removed":                                       {"status:", "verdict:"},
		"Ack status =Failed was removed":                               {"Ok, Failed", "Ok"},
		"Ack id was required string, and is now required integer":      {"id: {type: string}", "id: {type: integer}"},
		"Ack id was required string, and is now optional string":       {"[id]", "[]"},
		"Ack status was optional string, and is now required string":   {"[id]", "[id, status]"},
		"Ack zone is new and required, but older peers do not send it": {"[id]", "[id, zone]", "properties:", "properties:\n        zone: {}"},
	} {
		require.ErrorContains(t, describe(t).Check(describe(t, change...)), want)
	}
}

func TestAnAdditionIsNotABreak(t *testing.T) {
	t.Parallel()
	for _, change := range [][]string{
		{"properties:", "properties:\n        zone: {type: string}"},
		{"Ok, Failed", "Ok, Failed, Timeout"},
		{"schemas:", "schemas:\n    Nack: {type: object, required: [id], properties: {id: {type: string}}}"},
		{"paths:", "paths:\n  /nack: {post: {parameters: [{name: id, in: query, required: true, schema: {}}]}}"},
		{"stored", "reworded"},
	} {
		require.NoError(t, describe(t).Check(describe(t, change...)))
	}
}

func TestRecordTakesAdditionsKeepsSamplesAndRefusesBreaks(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, wire.Record(dir, 7, describe(t)))
	require.NoError(t, wire.Record(dir, 7, describe(t, "Ok, Failed", "Ok, Failed, Timeout", "first", "second")))
	frozen, err := wire.Read(dir, 7)
	require.NoError(t, err)
	require.JSONEq(t, `{"id":"first"}`, string(frozen.Samples["Ack"]))

	require.ErrorContains(t, wire.Record(dir, 7, describe(t)), "Ack status =Timeout was removed")
	require.NoError(t, wire.Record(dir, 8, describe(t)), "a new version may break")
}
