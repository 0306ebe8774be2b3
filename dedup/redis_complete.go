package dedup

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// Complete implements [Store]. The claims of a batch take one write, its receipt, where
// that is safe and saves memory; otherwise each id is marked in its own field.
func (s *Redis) Complete(ctx context.Context, claims []Claim) error {
	return s.completes.do(ctx, claims)
}

const completing = "marking ids done"

// complete keeps the order within each call. There is none between them.
func (s *Redis) complete(ctx context.Context, _ []Claim, calls [][]Claim) error {
	var bundles []bundle
	var singly [][]Claim
	for _, b := range bundlesOf(calls) {
		if deadline, ok := s.receiptDeadline(b.claims); ok {
			b.deadline = deadline
			bundles = append(bundles, b)
		} else {
			singly = append(singly, b.calls...)
		}
	}
	if len(bundles) > 0 {
		if err := s.server.call(ctx, completing, func(ctx context.Context, _ instant) error { return s.writeReceipts(ctx, bundles) }); err != nil {
			return err
		}
	}
	for _, b := range bundles {
		if !b.stands || !time.Now().Before(b.deadline) && !s.stillHeld(ctx, b.claims) {
			singly = append(singly, s.repairs(b)...)
		}
	}
	return s.markSingly(ctx, singly)
}

// repairs are the calls that mark a bundle which has lost some claims. Its receipt has marked the others
// already, out of turn. So a cluster gets them all at once: one by one, they would stay unmarked for seconds.
func (s *Redis) repairs(b bundle) [][]Claim {
	if s.server.cluster.Load() {
		return slices.Collect(slices.Chunk(b.claims, 1))
	}
	return b.calls
}

// stillHeld makes a late receipt count. Someone who is taking an id over may have missed it, but
// a renewal defeats that, in one round trip. Marking the ids one by one in a cluster could
// take longer than is left of their leases.
func (s *Redis) stillHeld(ctx context.Context, claims []Claim) bool {
	return s.Renew(ctx, slices.Clone(claims)) == nil
}

// bundle is calls that one receipt might serve.
type bundle struct {
	calls    [][]Claim
	claims   []Claim // of them all
	deadline time.Time
	stands   bool // its claims were still there when its receipt was written
}

// bundlesOf sorts calls by the batch of their first claims.
func bundlesOf(calls [][]Claim) (bundles []bundle) {
	for _, call := range calls {
		if len(call) == 0 {
			continue
		}
		i := slices.IndexFunc(bundles, func(b bundle) bool { return b.claims[0].Token.Batch == call[0].Token.Batch })
		if i < 0 {
			i, bundles = len(bundles), append(bundles, bundle{calls: make([][]Claim, 0, len(calls)), claims: call})
		}
		bundles[i].calls = append(bundles[i].calls, call)
	}
	for i, b := range bundles {
		if len(b.calls) > 1 {
			bundles[i].claims = slices.Concat(b.calls...)
		}
	}
	return bundles
}

// markSingly marks each id in its own field. A cluster has no order between its
// nodes, so there a call's marks go one by one.
func (s *Redis) markSingly(ctx context.Context, calls [][]Claim) error {
	for len(calls) > 0 {
		var round, later [][]Claim
		cluster := s.server.cluster.Load()
		for _, call := range calls {
			if cluster && len(call) > 1 {
				call, later = call[:1], append(later, call[1:])
			}
			round = append(round, call)
		}
		err := s.server.call(ctx, completing, func(ctx context.Context, now instant) error { return s.mark(ctx, now, round) })
		switch {
		case err == nil:
			calls = later
		case isCrossSlot(err) && !cluster: // a managed Redis can be split into shards while it runs
			s.server.cluster.Store(true)
		default:
			return err
		}
	}
	return nil
}

const markAll = `for i, key in ipairs(KEYS) do redis.call('HSET', key, ARGV[i + 1], ARGV[1]) end return 1`

// mark marks all the ids of each call, or none.
func (s *Redis) mark(ctx context.Context, now instant, calls [][]Claim) error {
	done, spots := string(doneValue(now.latest.Add(s.cfg.TTL))), locate(s.prefix, slices.Concat(calls...))
	cmds := make(rueidis.Commands, len(calls))
	for i, rest := 0, spots; i < len(calls); i++ {
		own := rest[:len(calls[i])]
		if rest = rest[len(own):]; len(own) == 1 {
			cmds[i] = s.server.client.B().Hset().Key(own[0].key).FieldValue().FieldValue(own[0].field, done).Build()
			continue
		}
		keys, fields := make([]string, len(own)), make([]string, len(own))
		for i, at := range own {
			keys[i], fields[i] = at.key, at.field
		}
		cmds[i] = s.server.client.B().Eval().Script(markAll).Numkeys(int64(len(keys))).Key(keys...).Arg(done).Arg(fields...).Build()
	}
	_, err := s.server.write(ctx, now, spots, cmds)
	return err
}

// receiptDeadline reports whether one receipt suits the claims, and by when it
// must be stored to count at once: while half of every lease is left, which allows for cluster
// nodes whose clocks disagree.
func (s *Redis) receiptDeadline(claims []Claim) (deadline time.Time, ok bool) {
	fewest := 32 // below this, the receipt's key adds too much to each id
	if s.server.cluster.Load() {
		fewest = 8 // but there every mark costs a round trip
	}
	if len(claims) < fewest {
		return deadline, false
	}
	deadline = claims[0].Until
	for i := range claims {
		if claims[i].Token.Batch != claims[0].Token.Batch {
			return deadline, false
		}
		if claims[i].Until.Before(deadline) {
			deadline = claims[i].Until
		}
	}
	return deadline.Add(-s.cfg.Lease / 2), true
}

const appendReceipt = `redis.call('APPEND', KEYS[1], ARGV[1]) return redis.call('PEXPIRE', KEYS[1], ARGV[2])`

// writeReceipts also finds out whether each bundle's claims still stand, since a receipt
// marks nothing without them. It reads a sample: a server that was emptied has lost the
// first that it was sent, and one that failed over the last.
func (s *Redis) writeReceipts(ctx context.Context, bundles []bundle) error {
	var cmds rueidis.Commands
	samples, receipts := make([][]Claim, len(bundles)), make([]receipt, len(bundles))
	for i, b := range bundles {
		samples[i], receipts[i] = s.sample(b.claims), newReceipt(b.claims)
		cmds = append(cmds, s.server.reads(locate(s.prefix, samples[i]))...)
		cmds = append(cmds, s.server.client.B().Eval().Script(appendReceipt).Numkeys(1).Key(receiptKey(s.prefix, b.claims[0].Token.Batch)).
			Arg(string(receipts[i]), strconv.FormatInt(s.cfg.TTL.Milliseconds(), 10)).Build())
	}
	replies, err := s.server.pipeline(ctx, cmds)
	if err != nil {
		return err
	}
	for i, sample := range samples {
		s.receipts.put(sample[0].Token.Batch, receipts[i])
		bundles[i].stands = true
		for j := range sample {
			text, _ := replies[j].ToString()
			bundles[i].stands = bundles[i].stands && value(text).isClaim() && value(text).token() == sample[j].Token
		}
		replies = replies[len(sample)+1:]
	}
	return nil
}

// sample takes the first and the last claim of each pipeline that wrote some, or on a cluster several of each.
// Pipelines overtake each other, so one says nothing of another. The claims of one have the same Until.
func (s *Redis) sample(claims []Claim) (sample []Claim) {
	each := 1
	if s.server.cluster.Load() {
		each = 16 // to reach every node
	}
	sent := make([]*Claim, len(claims))
	for i := range claims {
		sent[i] = &claims[i]
	}
	slices.SortFunc(sent, func(a, b *Claim) int { return cmp.Or(a.Until.Compare(b.Until), byToken(a, b)) })
	for i, c := range sent {
		apart := func(j int) bool { return j < 0 || j >= len(sent) || !sent[j].Until.Equal(c.Until) }
		if apart(i-each) || apart(i+each) {
			sample = append(sample, *c)
		}
	}
	return sample
}

// byToken is the order in which a pipeline writes its claims.
func byToken(a, b *Claim) int {
	return cmp.Or(cmp.Compare(a.Token.Batch, b.Token.Batch), cmp.Compare(a.Token.Index, b.Token.Index))
}

// readReceipts fetches the receipt of each batch that made one of the claims.
func (s *Redis) readReceipts(ctx context.Context, claims []*finding) (map[uint64]receipt, error) {
	receipts := map[uint64]receipt{}
	var batches []uint64
	var cmds rueidis.Commands
	for _, f := range claims {
		batch := f.value.token().Batch
		if _, asked := receipts[batch]; !asked {
			receipts[batch], batches = "", append(batches, batch)
			cmds = append(cmds, s.server.client.B().Get().Key(receiptKey(s.prefix, batch)).Build())
		}
	}
	replies, err := s.server.pipeline(ctx, cmds)
	for i := range replies {
		if text, err := replies[i].ToString(); err == nil {
			receipts[batches[i]] = receipt(text)
			s.receipts.put(batches[i], receipt(text))
		}
	}
	return receipts, err
}

// receiptCache spares most duplicates a round trip. A bit of a receipt is never
// cleared, so a hit is as good as a read; a miss proves nothing.
type receiptCache [8192]atomic.Pointer[cachedReceipt]

type cachedReceipt struct {
	batch uint64
	receipt
}

func (c *receiptCache) put(batch uint64, r receipt) {
	const largest = 1024
	if len(r) <= largest {
		c[batch%uint64(len(c))].Store(&cachedReceipt{batch, r})
	}
}

func (c *receiptCache) has(t Token) bool {
	r := c[t.Batch%uint64(len(c))].Load()
	return r != nil && r.batch == t.Batch && r.has(t.Index)
}
