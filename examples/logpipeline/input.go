package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice"
)

// maxLine is far above the 1 MiB that Kafka takes by default.
const maxLine = 16 << 20

// line is a record to send, or the reason why a line of the input makes none.
type line struct {
	number     int
	key, value []byte // valid until the next line is read
	err        error
}

// readLogs yields the lines of JSON Lines input that are not blank, until ctx
// ends. A log is passed on as it was written, with any members that Log lacks.
func readLogs(ctx context.Context, input io.Reader) iter.Seq[line] {
	return func(yield func(line) bool) {
		// A read of standard input cannot be interrupted, but one of a pipe can.
		r, w := io.Pipe()
		defer r.Close()
		defer context.AfterFunc(ctx, func() { r.Close() })()
		go func() {
			_, err := io.Copy(w, transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
			w.CloseWithError(err)
		}()

		scanner := bufio.NewScanner(r)
		scanner.Buffer(nil, maxLine)
		number := 1
		for ; scanner.Scan() && ctx.Err() == nil; number++ {
			text := bytes.TrimSpace(scanner.Bytes())
			if len(text) == 0 {
				continue
			}
			var l Log
			err := logCodec.Decode(ctx, &sluice.Record{Value: text}, &l)
			if !yield(line{number, l.key(), text, err}) {
				return
			}
		}
		err := scanner.Err()
		if errors.Is(err, bufio.ErrTooLong) {
			err = fmt.Errorf("the line is longer than %d MiB", maxLine>>20)
		}
		if err != nil && ctx.Err() == nil {
			yield(line{number: number, err: fmt.Errorf("%w; the rest of the input was not read", err)})
		}
	}
}

// sample yields 30 logs, 5 of them again, and 2 malformed records.
func sample() iter.Seq[line] {
	var lines []line
	for id := range int64(30) {
		lines = append(lines, sampleLog(id+1))
	}
	lines = append(lines, lines[:5]...)
	return numbered(append(lines,
		line{key: []byte("log-98"), value: []byte(`{"log_id": 98, "content": "cut sho`)},
		line{key: []byte("log-99"), value: []byte(`{"log_id": 99, "content": " "}`)},
	)...)
}

func sampleLog(id int64) line {
	const format = `{"log_id":%d,"content":"request %[1]d served","timestamp":%q,"level":"INFO","schema_version":"1.0"}`
	return line{key: Log{ID: id}.key(), value: fmt.Appendf(nil, format, id, time.Now().UTC().Format(time.RFC3339))}
}

func numbered(lines ...line) iter.Seq[line] {
	return func(yield func(line) bool) {
		for i, l := range lines {
			if l.number = i + 1; !yield(l) {
				return
			}
		}
	}
}
