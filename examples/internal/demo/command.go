// Package demo is the plumbing that the examples share: commands and signals,
// finding the servers, and creating topics. It uses only Sluice's public API.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"
)

// Commands are a program's commands by name, of up to two words. The empty name
// is what runs without one. Each defines its flags and then calls [Parse].
type Commands map[string]func(ctx context.Context, flags *flag.FlagSet, args []string) error

// Main runs the command that the arguments name, and exits. The first SIGINT or
// SIGTERM ends the command's context, and a second one ends the process.
func Main(usage string, commands Commands) {
	args := os.Args[1:]
	words := min(len(args), 2)
	for commands[strings.Join(args[:words], " ")] == nil {
		words--
	}
	name := strings.Join(args[:words], " ")
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), usage)
		flags.PrintDefaults()
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	switch err := commands[name](ctx, flags, args[words:]); {
	case err == nil:
		os.Exit(0)
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "interrupted:", err)
		os.Exit(130)
	default:
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// Parse reads the flags, and exits with the usage unless exactly the named
// operands follow them.
func Parse(flags *flag.FlagSet, args []string, operands ...string) {
	_ = flags.Parse(args) // exits on error
	switch n := flags.NArg(); {
	case n > len(operands):
		fmt.Fprintf(flags.Output(), "unexpected argument %q\n\n", flags.Arg(len(operands)))
	case n < len(operands):
		fmt.Fprintf(flags.Output(), "missing %s\n\n", operands[n])
	default:
		return
	}
	flags.Usage()
	os.Exit(2)
}

// Grace returns a context that ends ten seconds after ctx does, in which to
// finish the work that was under way.
func Grace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(10*time.Second, cancel) })
	return grace, func() { stop(); cancel() }
}

// Escape makes a record's bytes safe for a terminal. Printable text stays as it
// is, and anything else is quoted as in Go.
func Escape[T string | []byte](data T) string {
	text := string(data)
	unprintable := func(r rune) bool { return !strconv.IsPrint(r) }
	if text == "" || text[0] == '"' || !utf8.ValidString(text) || strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}
