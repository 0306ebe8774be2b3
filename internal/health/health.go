// Package health answers liveness and readiness probes.
package health

import (
	"encoding/json"
	"net/http"
)

// Handler answers 200 while find returns no problems, and otherwise 503 with the problems as JSON.
func Handler(find func() []string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		problems := find()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if len(problems) > 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(struct { // the prober may have hung up
			OK       bool     `json:"ok"`
			Problems []string `json:"problems,omitempty"`
		}{len(problems) == 0, problems})
	})
}
