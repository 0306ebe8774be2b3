package exchangehttp

import (
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// admit refuses web pages of other origins, and callers without the token.
func (h *Handler) admit(w http.ResponseWriter, r *http.Request) error {
	if crossOrigin(r) {
		return &failure{http.StatusForbidden, "requests from web pages of other origins are refused"}
	}
	if h.cfg.Token == "" {
		if !h.knownHost(r.Host) {
			return &failure{http.StatusForbidden, "this host name is not allowed: call the server by its IP address, or give it a token or this name"}
		}
		return nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(h.cfg.Token)) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return &failure{http.StatusUnauthorized, "the bearer token is missing or wrong"}
	}
	return nil
}

var browsers http.CrossOriginProtection

// crossOrigin checks every request as a POST, since in this API a GET hides messages.
func crossOrigin(r *http.Request) bool {
	if browsers.Check(&http.Request{Method: http.MethodPost, URL: r.URL, Host: r.Host, Header: r.Header}) != nil {
		return true
	}
	// Over plain HTTP to another machine, this is all that tells of an image's or a link's page.
	if r.Referer() == "" || r.Header.Get("Sec-Fetch-Site") != "" {
		return false
	}
	page, err := url.Parse(r.Referer())
	return err == nil && page.Host != "" && page.Host != r.Host
}

// knownHost stops DNS rebinding, by which a page becomes of the server's own origin.
func (h *Handler) knownHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	_, err := netip.ParseAddr(host)
	matches := func(name string) bool { return strings.EqualFold(name, host) }
	return err == nil || matches("localhost") || slices.ContainsFunc(h.cfg.Hosts, matches)
}
