package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
)

// NewSession is [NewClient] for a member of a group that commits in transactions.
func NewSession(cfg sluice.Config, opts ...kgo.Opt) (*kgo.GroupTransactSession, error) {
	if err := Validate(cfg); err != nil {
		return nil, err
	}
	return kgo.NewGroupTransactSession(slices.Concat(cfg.ClientOptions(), opts)...)
}
