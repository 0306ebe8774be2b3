// Package sluice holds what Sluice's packages share: the connection [Config],
// the raw [Record], and the error marks [Permanent] and [Unavailable].
package sluice
