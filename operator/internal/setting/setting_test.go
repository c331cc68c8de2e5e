package setting_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/internal/setting"
)

func TestOnlyWholeFieldsAreTranslated(t *testing.T) {
	names := setting.Names{"Options.Adopt": "ADOPT", "Config.CAFile": "CA", "WebhookOptions.URL": "URL"}
	for text, want := range map[string]string{
		"set Options.Adopt=true":                       "set ADOPT=true",
		"(Config.CAFile), or else WebhookOptions.URL.": "(CA), or else URL.",
		"Config.Keys is not set":                       "Config.Keys is not set",
		"spec.Config.CAFile and Options.Adopted":       "spec.Config.CAFile and Options.Adopted",
		`"Options.Adopt" is not a kind`:                `"Options.Adopt" is not a kind`,
		"open /etc/Config.CAFile":                      "open /etc/Config.CAFile",
	} {
		require.Equal(t, want, names.Translate(text))
		require.Equal(t, text, setting.Names(nil).Translate(text))
	}
}
