package track

import (
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var log = Log{"cluster", [16]byte{1, 2, 3}}

type handle struct {
	block *Block[int]
	index int
}

// model plays one partition through fetches, finishes, restarts and truncations,
// and keeps the truth as plain maps.
type model struct {
	tracker *Tracker[int]
	log     []Point        // each record's offset and epoch
	epoch   int32          // of the log's leader
	done    map[int64]bool // records that were really finished
	known   map[int64]bool // those of them that the tracker has no excuse to forget
	open    map[int64]handle
	next    int64

	deposed []Point // the log of a former leader, if the tracker has no excuse to forget where it differs
	revived bool    // such a log has come back, so commits need room for the ends of epochs
}

func (m *model) append(t *rapid.T) {
	offset := m.next
	if len(m.log) > 0 {
		offset = max(offset, m.log[len(m.log)-1].Offset+1)
	}
	for range rapid.IntRange(1, 8).Draw(t, "records") {
		offset += rapid.SampledFrom([]int64{0, 0, 0, 3}).Draw(t, "gap")
		m.log = append(m.log, Point{offset, m.epoch})
		offset++
	}
}

func (m *model) fetch(t *rapid.T) {
	rest := slices.DeleteFunc(slices.Clone(m.log), func(r Point) bool { return r.Offset < m.next })
	if len(rest) == 0 {
		t.Skip()
	}
	rest = slices.DeleteFunc(rest, func(r Point) bool { return r.Epoch != rest[0].Epoch })
	rest = rest[:rapid.IntRange(1, len(rest)).Draw(t, "fetched")]
	skip := m.tracker.Restored().In(rest[0].Epoch)
	var offsets []int64
	for _, r := range rest {
		if skip.Contains(r.Offset) {
			require.True(t, m.done[r.Offset], "offset %d is skipped but was never finished", r.Offset)
		} else {
			require.False(t, m.known[r.Offset], "offset %d is repeated", r.Offset)
			offsets = append(offsets, r.Offset)
		}
	}
	m.next = rest[len(rest)-1].Offset + 1
	block := m.tracker.Add(Range{rest[0].Offset, m.next}, rest[0].Epoch, offsets, 0)
	for i, offset := range offsets {
		m.open[offset] = handle{block, i}
	}
}

func (m *model) finish(t *rapid.T) {
	if len(m.open) == 0 {
		t.Skip()
	}
	offset := rapid.SampledFrom(slices.Sorted(maps.Keys(m.open))).Draw(t, "offset")
	h := m.open[offset]
	n := rapid.IntRange(1, min(3, len(h.block.offsets)-h.index)).Draw(t, "count") // some may be finished already
	m.tracker.Finish(h.block, h.index, n)
	maps.DeleteFunc(m.open, func(offset int64, o handle) bool {
		finished := o.block == h.block && h.index <= o.index && o.index < h.index+n
		if finished {
			m.done[offset], m.known[offset] = true, true
		}
		return finished
	})
}

// shrink has a block forget its finished records.
func (m *model) shrink(t *rapid.T) {
	if len(m.open) == 0 {
		t.Skip()
	}
	open := slices.Sorted(maps.Keys(m.open))
	block := m.open[rapid.SampledFrom(open).Draw(t, "offset")].block
	var offsets []int64
	var indexes []int
	for _, offset := range open {
		if h := m.open[offset]; h.block == block {
			require.True(t, block.Counts(h.index))
			m.open[offset] = handle{block, len(offsets)}
			offsets, indexes = append(offsets, offset), append(indexes, h.index)
		}
	}
	require.Equal(t, indexes, block.Unfinished())
	block.Shrink(offsets)
}

// suppose asks what could be committed were some more records finished, and then finishes them to see.
func (m *model) suppose(t *rapid.T) {
	also := slices.DeleteFunc(slices.Sorted(maps.Keys(m.open)), func(int64) bool { return rapid.Bool().Draw(t, "stays open") })
	limit := rapid.SampledFrom([]int{32, MaxMetadata}).Draw(t, "limit")
	commit, finished := m.tracker.Commit(also...), slices.Collect(m.tracker.Finished(also...))
	metadata, whole := m.tracker.Metadata(log, limit, also...)
	for _, offset := range also {
		require.True(t, offset < commit.Offset || Ranges(finished).Contains(offset), "offset %d is not named", offset)
		m.tracker.Finish(m.open[offset].block, m.open[offset].index, 1)
		m.done[offset], m.known[offset] = true, true
		delete(m.open, offset)
	}
	require.Equal(t, m.tracker.Commit(), commit)
	require.Equal(t, slices.Collect(m.tracker.Finished()), finished)
	wantMetadata, wantWhole := m.tracker.Metadata(log, limit)
	require.Equal(t, wantMetadata, metadata)
	require.Equal(t, wantWhole, whole)
}

func (m *model) restart(t *rapid.T) {
	limit := rapid.SampledFrom([]int{0, 32, MaxMetadata, MaxMetadata}).Draw(t, "limit")
	if m.revived && limit > 0 {
		limit = MaxMetadata
	}
	commit := m.tracker.Commit()
	metadata, whole := m.tracker.Metadata(log, limit)
	require.LessOrEqual(t, len(metadata), limit)
	if !whole {
		clear(m.known)
	}
	if limit < MaxMetadata {
		m.deposed = nil
	}
	m.tracker, _ = Resume[int](commit, metadata, log)
	m.next = max(commit.Offset, 0)
	clear(m.open)
}

// truncate cuts the log, either under records that were fetched or beyond them.
func (m *model) truncate(t *rapid.T) {
	keep := rapid.IntRange(0, len(m.log)).Draw(t, "kept")
	to := Point{0, -1}
	if m.log = m.log[:keep]; keep > 0 {
		to = Point{m.log[keep-1].Offset + 1, m.log[keep-1].Epoch}
	}
	m.lose(to.Offset)
	m.cut(to)
}

// lose has a new leader use the offsets from one on for other records.
func (m *model) lose(from int64) {
	m.epoch, m.deposed = m.epoch+1, nil
	gone := func(offset int64, _ bool) bool { return offset >= from }
	maps.DeleteFunc(m.done, gone)
	maps.DeleteFunc(m.known, gone)
}

func (m *model) cut(to Point) {
	if to.Offset >= m.next {
		return
	}
	m.tracker.Truncate(to)
	m.next = to.Offset
	for offset, h := range m.open {
		if offset >= to.Offset {
			m.tracker.Finish(h.block, h.index, 1) // a handler that returns late
			delete(m.open, offset)
		}
	}
}

// elect chooses a new leader. The former one may take more records, which nobody reads.
func (m *model) elect(t *rapid.T) {
	if n := len(m.log); n > 0 && rapid.Bool().Draw(t, "goes on") {
		m.append(t)
		m.log, m.deposed = m.log[:n], slices.Clone(m.log)
	}
	if m.epoch++; len(m.deposed) > 0 && m.epoch-m.deposed[len(m.deposed)-1].Epoch >= mostEpochs {
		m.deposed = nil
	}
}

// revive elects the former leader again, and asks it about its log as a fetcher does.
func (m *model) revive(t *rapid.T) {
	if m.deposed == nil {
		t.Skip()
	}
	same := 0
	for same < min(len(m.log), len(m.deposed)) && m.log[same] == m.deposed[same] {
		same++
	}
	m.log, m.revived = m.deposed, true
	m.lose(m.log[same-1].Offset + 1)
	for {
		from, end := m.tracker.Next(), Point{0, -1}
		for _, r := range m.log {
			if r.Epoch <= from.Epoch {
				end = Point{r.Offset + 1, r.Epoch}
			}
		}
		if from.Epoch < 0 || end.Epoch == from.Epoch && end.Offset >= from.Offset {
			return
		}
		to := m.tracker.Shared(Point{min(end.Offset, from.Offset), end.Epoch})
		require.Less(t, to.Offset, from.Offset)
		m.cut(to)
	}
}

func (m *model) check(t *rapid.T) {
	commit, firstOpen := m.tracker.Commit(), m.next
	for offset := range m.open {
		firstOpen = min(firstOpen, offset)
	}
	require.LessOrEqual(t, commit.Offset, firstOpen)
	epoch := int32(-1)
	for _, r := range m.log {
		if r.Offset < firstOpen {
			require.Less(t, r.Offset, commit.Offset, "the commit lags")
			require.True(t, m.done[r.Offset], "offset %d is committed but not finished", r.Offset)
			epoch = r.Epoch
		}
	}
	require.Equal(t, epoch, commit.Epoch)
}

func TestTheTrackerAgreesWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{tracker: New[int](Unknown), done: map[int64]bool{}, known: map[int64]bool{}, open: map[int64]handle{}}
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append, "fetch": m.fetch, "finish": m.finish, "finish more": m.finish, "restart": m.restart,
			"shrink": m.shrink, "suppose": m.suppose, "truncate": m.truncate, "elect": m.elect, "revive": m.revive, "": m.check,
		})
	})
}

// stuck has offsets 100 to 109 of epoch 7, with 100 and 105 unfinished.
func stuck() *Tracker[int] {
	tracker := New[int](Point{100, 7})
	block := tracker.Add(Range{100, 110}, 7, []int64{100, 101, 102, 103, 104, 105, 106, 107, 108, 109}, 0)
	for _, i := range []int{1, 2, 3, 4, 6, 7, 8, 9} {
		tracker.Finish(block, i, 1)
	}
	return tracker
}

const golden = "sluice.v1.5cVplJY0To4IAQQBBFUoylI"

func restored(log Log, offset int64, metadata string, epoch int32) Ranges {
	tracker, _ := Resume[int](Point{offset, 7}, metadata, log)
	return tracker.Restored().In(epoch)
}

func TestVersion1IsWrittenAndRead(t *testing.T) {
	metadata, whole := stuck().Metadata(log, MaxMetadata)
	assert.True(t, whole)
	assert.Equal(t, golden, metadata)
	assert.Equal(t, Ranges{{101, 105}, {106, 110}}, restored(log, 100, golden, 7))
}

// The log was read from 90. Epoch 3 ended at 95, and epoch 5 at 105. Offsets 100 and 105 are unfinished.
const goldenWithEpochs = "sluice.v1.5cVplJY0To4IAQQBBOz_________PwEFBAoC4yo9iw"

func TestTheEndsOfEpochsAreWrittenAndRead(t *testing.T) {
	tracker := New[int](Point{90, -1})
	tracker.Add(Range{90, 95}, 3, nil, 0)
	tracker.Add(Range{95, 105}, 5, []int64{100}, 0)
	tracker.Finish(tracker.Add(Range{105, 110}, 7, []int64{105, 109}, 0), 1, 1)
	metadata, _ := tracker.Metadata(log, MaxMetadata)
	assert.Equal(t, goldenWithEpochs, metadata)

	tracker, _ = Resume[int](Point{100, 5}, goldenWithEpochs, log)
	assert.Equal(t, Ranges{{101, 105}, {106, 110}}, tracker.Restored().In(7))
	assert.Equal(t, Ranges{{101, 105}}, tracker.Restored().In(5))
	assert.Empty(t, tracker.Restored().In(6))
	assert.Equal(t, Point{95, 3}, tracker.Shared(Point{98, 3}))
	assert.Equal(t, Point{93, 3}, tracker.Shared(Point{93, 3}))
	assert.Equal(t, Point{95, 3}, tracker.Shared(Point{98, 4}))
	assert.Equal(t, Point{90, -1}, tracker.Shared(Point{98, 2}))
}

func handOver(t *Tracker[int]) *Tracker[int] {
	metadata, _ := t.Metadata(log, MaxMetadata)
	next, _ := Resume[int](t.Commit(), metadata, log)
	return next
}

func TestRangesOutliveOwnersThatKnowOnlySomeEndsOfEpochs(t *testing.T) {
	tracker, _ := Resume[int](Point{100, 3}, golden, log) // which has none
	tracker.Add(Range{100, 101}, 3, []int64{100}, 0)
	tracker.Add(Range{101, 103}, 5, nil, 0)
	tracker = handOver(tracker)
	assert.Equal(t, Ranges{{101, 103}, {103, 105}, {106, 110}}, tracker.Restored().In(5))
}

func TestRangesOutliveReplicasThatWereCompactedDifferently(t *testing.T) {
	t.Run("one has more of an epoch", func(t *testing.T) {
		tracker, _ := Resume[int](Point{100, 5}, goldenWithEpochs, log)
		tracker.Finish(tracker.Add(Range{100, 106}, 5, []int64{100, 105}, 0), 1, 1)
		tracker = handOver(tracker)
		assert.Equal(t, Ranges{{101, 106}}, tracker.Restored().In(5))
		assert.True(t, tracker.Restored().In(7).Contains(109))
	})
	t.Run("one has nothing of an epoch", func(t *testing.T) {
		tracker, _ := Resume[int](Point{100, 5}, goldenWithEpochs, log)
		tracker.Truncate(tracker.Shared(Point{100, 3}))
		assert.Empty(t, handOver(tracker).Restored().In(3))
		tracker.Add(Range{95, 110}, 7, []int64{105}, 0)
		assert.Equal(t, Ranges{{106, 110}}, handOver(tracker).Restored().In(7))
	})
}

func TestMetadataThatDoesNotBelongIsIgnored(t *testing.T) {
	for other, want := range map[Log]Point{
		{"cluster", [16]byte{9}}: Unknown, // the topic was recreated
		{"mirror", [16]byte{9}}:  {100, 7},
		{ClusterID: "cluster"}:   {100, 7},
	} {
		tracker, recreated := Resume[int](Point{100, 7}, golden, other)
		assert.Equal(t, want, tracker.Commit())
		assert.Equal(t, want == Unknown, recreated)
		assert.Empty(t, tracker.Restored().In(7))
	}
	assert.Empty(t, restored(log, 99, golden, 7), "a moved offset")
	assert.Empty(t, restored(log, 100, golden, 8), "a refilled log")
	assert.Empty(t, restored(log, 100, "kgo-2f1c", 7), "another client")
	for i := range golden {
		assert.Empty(t, restored(log, 100, golden[:i], 7), "cut short")
		assert.Empty(t, restored(log, 100, golden[:i]+string(golden[i]^0x20)+golden[i+1:], 7), "damaged")
	}
}

func FuzzRestore(f *testing.F) {
	f.Add([]byte{8, 1, 4, 1, 4}, int64(100))
	f.Add(append(binary.AppendUvarint([]byte{8}, beyond-10), 1, 5, 4), int64(100))
	f.Fuzz(func(t *testing.T, body []byte, offset int64) {
		restored(log, offset, metadataPrefix+string(body), -1)
		// With the right checksum, so as to reach the parser.
		cluster, topic := log.checksums()
		body = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, cluster), topic), body...)
		signed := binary.BigEndian.AppendUint32(body, checksum(offset, body))
		tracker, _ := Resume[int](Point{offset, 7}, metadataPrefix+encoding.EncodeToString(signed), log)
		require.LessOrEqual(t, tracker.Shared(Point{offset, 3}).Offset, offset)
		last := offset
		for _, r := range tracker.Restored().In(-1) {
			require.True(t, 0 <= last && last <= r.From && r.From < r.To, "%v after %d", r, last)
			last = r.To
		}
	})
}
