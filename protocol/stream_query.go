package protocol

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// StreamQuery is the query string of GET /commands. Only the cluster name is
// required. The platform takes the cluster's details from here, since a
// registration is not signed.
type StreamQuery struct {
	ClusterName        string
	OperatorInstanceID string
	OperatorVersion    string
	ProtocolVersion    int
	MinProtocolVersion int
	// ClusterUID is pinned at first sight, to tell a copied key.
	ClusterUID   string
	CommandTypes []string
	Features     []string
	// The revisions in force in the cluster; 0 for none.
	LastAdminConfigRevision int64
	LastQuotaRBACRevision   int64
	// ClockSkewMs is how far the operator's clock is ahead of the platform's.
	ClockSkewMs int64

	// Poll asks for a response that ends after the first commands or snapshots.
	Poll bool
	// PollCause says, for people, why the operator does not stream.
	PollCause string
	// SessionID and After continue a polled session past that sequence number.
	SessionID string
	After     int64
}

func (q *StreamQuery) texts() map[string]*string {
	return map[string]*string{
		"clusterName": &q.ClusterName, "operatorInstanceId": &q.OperatorInstanceID,
		"operatorVersion": &q.OperatorVersion, "clusterUid": &q.ClusterUID,
		"pollCause": &q.PollCause, "sessionId": &q.SessionID,
	}
}

func (q *StreamQuery) lists() map[string]*[]string {
	return map[string]*[]string{"commandTypes": &q.CommandTypes, "features": &q.Features}
}

func (q *StreamQuery) numbers(version, minVersion *int64) map[string]*int64 {
	return map[string]*int64{
		"protocolVersion": version, "minProtocolVersion": minVersion,
		"lastAdminConfigRevision": &q.LastAdminConfigRevision, "lastQuotaRbacRevision": &q.LastQuotaRBACRevision,
		"clockSkewMs": &q.ClockSkewMs, "after": &q.After,
	}
}

// Values encodes the query, leaving out what is zero.
func (q *StreamQuery) Values() url.Values {
	values := url.Values{}
	for name, text := range q.texts() {
		if *text != "" {
			values.Set(name, *text)
		}
	}
	for name, list := range q.lists() {
		if len(*list) > 0 {
			values.Set(name, strings.Join(*list, ","))
		}
	}
	for name, number := range q.numbers(new(int64(q.ProtocolVersion)), new(int64(q.MinProtocolVersion))) {
		if *number != 0 {
			values.Set(name, strconv.FormatInt(*number, 10))
		}
	}
	if q.Poll {
		values.Set("mode", "poll")
	}
	return values
}

// ParseStreamQuery decodes a query, ignoring parameters that it does not know.
func ParseStreamQuery(values url.Values) (StreamQuery, error) {
	var q StreamQuery
	for name, text := range q.texts() {
		*text = values.Get(name)
	}
	for name, list := range q.lists() {
		if text := values.Get(name); text != "" {
			*list = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
		}
	}
	var version, minVersion int64
	for name, number := range q.numbers(&version, &minVersion) {
		text := values.Get(name)
		if text == "" {
			continue
		}
		var err error
		if *number, err = strconv.ParseInt(text, 10, 64); err != nil {
			return q, fmt.Errorf("%s must be an integer, not %.40q", name, text)
		}
	}
	q.ProtocolVersion, q.MinProtocolVersion = int(version), int(minVersion)
	mode := values.Get("mode")
	if mode != "" && mode != "stream" && mode != "poll" {
		return q, fmt.Errorf("mode must be stream or poll, not %.40q", mode)
	}
	q.Poll = mode == "poll"
	return q, nil
}
