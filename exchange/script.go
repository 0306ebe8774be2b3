package exchange

import (
	"context"
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/sluice/sluice"
)

//go:embed lua
var luaFiles embed.FS

// Every operation is one script, so it is atomic and runs on Redis time. None is
// sent again after a lost reply: only the caller knows whether a repeat is harmless.
var (
	readScript           = newScript("read")
	createQueueScript    = newScript("create_queue")
	deleteQueueScript    = newScript("delete_queue")
	purgeScript          = newScript("purge")
	statsScript          = newScript("stats")
	sendScript           = newScript("send")
	receiveScript        = newScript("receive")
	deleteScript         = newScript("delete")
	extendScript         = newScript("extend")
	releaseScript        = newScript("release")
	redriveScript        = newScript("redrive")
	defineExchangeScript = newScript("define_exchange")
)

// include is a line that stands for another file. Lua builds a function each time
// it passes the definition, so a script includes what it seldom needs where it does.
var include = regexp.MustCompile(`--include \w+\.lua`)

func newScript(name string) *rueidis.Lua {
	return rueidis.NewLuaScript(luaSource("base.lua") + luaSource(name+".lua"))
}

func luaSource(file string) string {
	text, err := luaFiles.ReadFile("lua/" + file)
	if err != nil {
		panic(err)
	}
	return include.ReplaceAllStringFunc(string(text), func(line string) string {
		return luaSource(strings.TrimPrefix(line, "--include "))
	})
}

// status is the first element of a script's reply.
type status string

const (
	statusOK          status = "ok"
	statusNoQueue     status = "no queue"
	statusNoDeadQueue status = "no dead queue"
	statusNeedDead    status = "need dead" // call again with the keys of this dead queue
	statusExists      status = "exists"
	statusInUse       status = "in use"
	statusFull        status = "full"
	statusTooMany     status = "too many"
	statusChanged     status = "changed" // read the exchange again
)

// reply is an array from one of our scripts. Its shape is known, so an element
// that is missing or nil reads as zero.
type reply []rueidis.RedisMessage

func (r reply) text(i int) (s string) {
	if i < len(r) && !r[i].IsArray() {
		s, _ = r[i].ToString()
	}
	return s
}

func (r reply) number(i int) (n int64) {
	if i < len(r) {
		n, _ = r[i].AsInt64()
	}
	return n
}

func (r reply) list(i int) (l reply) {
	if i < len(r) {
		l, _ = r[i].ToArray()
	}
	return l
}

// texts returns every element of r as text.
func texts[S ~string](r reply) []S {
	all := make([]S, len(r))
	for i := range r {
		all[i] = S(r.text(i))
	}
	return all
}

// run runs a script and splits its reply into the status and the rest.
func (b *Broker) run(ctx context.Context, script *rueidis.Lua, keys, args []string) (status, reply, error) {
	answer, err := script.Exec(ctx, b.client, keys, args).ToMessage()
	if err != nil {
		return "", nil, redisError(err)
	}
	r := reply{answer}
	if answer.IsArray() {
		r = r.list(0)
	}
	return status(r.text(0)), r[1:], nil
}

// read runs a reading command on each key.
func (b *Broker) read(ctx context.Context, keys []string, command ...string) (reply, error) {
	_, r, err := b.run(ctx, readScript, keys, command)
	return r, err
}

// redisError marks a failed call as unavailable: whatever its cause, it is not
// the fault of one message.
func redisError(err error) error {
	return sluice.Unavailable(fmt.Errorf("exchange: calling Redis: %w", err))
}

// milliseconds writes d for a script, rounded up.
func milliseconds(d time.Duration) string {
	return strconv.FormatInt(roundUp(d).Milliseconds(), 10)
}

func roundUp(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}
