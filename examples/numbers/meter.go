package main

import (
	"fmt"
	"sync/atomic"
	"time"
)

// meter counts numbers, and times them from start to stop.
type meter struct {
	count        atomic.Int64
	began, ended atomic.Pointer[time.Time]
}

func (m *meter) start() { m.began.Store(new(time.Now())) }

// stop counts only the first time.
func (m *meter) stop() { m.ended.CompareAndSwap(nil, new(time.Now())) }

func (m *meter) summary(verb, unit string) string {
	m.stop()
	count := m.count.Load()
	if count == 0 {
		return verb + " 0 numbers"
	}
	took := m.ended.Load().Sub(*m.began.Load())
	return fmt.Sprintf("%s %d numbers in %v: %.0f %s/sec", verb, count, took.Round(time.Millisecond), float64(count)/took.Seconds(), unit)
}
