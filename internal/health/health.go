// Package health is what the members of a group share of watching their
// servers and of answering liveness and readiness probes.
package health

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/sluice/sluice/internal/header"
)

// Problems are the first few reasons to fail a probe.
type Problems []string

// MostProblems is how many are kept.
const MostProblems = 20

// Add notes what is wrong with something, unless err is nil.
func (p *Problems) Add(what string, err error) {
	if err != nil && len(*p) < MostProblems {
		*p = append(*p, header.Shorten(fmt.Sprintf("%s: %v", what, err), header.MaxCause))
	}
}

// Handler answers 200 while find returns no problems, and otherwise 503 with the problems as JSON.
func Handler(find func() Problems) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		problems := find()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if len(problems) > 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(struct { // the prober may have hung up
			OK       bool     `json:"ok"`
			Problems Problems `json:"problems,omitempty"`
		}{len(problems) == 0, problems})
	})
}
