package kafka

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// GroupDefaults are the options that every member of a consumer group starts from.
func GroupDefaults() []kgo.Opt {
	return []kgo.Opt{
		// The later balancers are those of Java, librdkafka, sarama and kafka-go,
		// so that a running group of theirs can be joined.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
	}
}

// RefusedByGroup reports whether err means that joining again cannot help.
func RefusedByGroup(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.GroupAuthorizationFailed, kerr.InvalidGroupID, kerr.InconsistentGroupProtocol,
		kerr.InvalidSessionTimeout, kerr.FencedInstanceID, kerr.UnsupportedAssignor, kerr.InvalidRegularExpression,
	}, func(refusal error) bool { return errors.Is(err, refusal) })
}
