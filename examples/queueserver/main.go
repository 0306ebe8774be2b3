// Command queueserver serves queues and exchanges over HTTP, for RQS clients.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/rueidis"

	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/exchange/exchangehttp"
)

const usage = `Usage: queueserver [-listen ADDRESS] [-namespace NAME] [-host NAME]...

Serves queues and exchanges over HTTP, in the JSON API of RQS clients.

Environment:
  REDIS_URL    redis://[user:password@]host:port[/db], or rediss:// for TLS. Without it
               Redis runs in process, and every message is lost at exit.
  QUEUE_TOKEN  the bearer token that clients must send; required off loopback

Flags:
`

type options struct {
	listen, namespace, redisURL, token string
	hosts                              []string
}

func main() {
	o := options{redisURL: os.Getenv("REDIS_URL"), token: os.Getenv("QUEUE_TOKEN")}
	flag.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` to serve on")
	flag.StringVar(&o.namespace, "namespace", "default", "the `name` of the set of queues to serve")
	flag.Func("host", "a host `name`, besides localhost, by which clients without a token may call; may be repeated", func(name string) error {
		o.hosts = append(o.hosts, name)
		return nil
	})
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "queueserver:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends, and then lets the running requests finish.
func (o options) run(ctx context.Context, out io.Writer) error {
	addr, err := o.address()
	if err != nil {
		return err
	}
	client, where, disconnect, err := connect(o.redisURL)
	if err != nil {
		return err
	}
	defer disconnect()
	broker, err := exchange.New(client, exchange.Config{Namespace: o.namespace})
	if err != nil {
		return err
	}
	handler, err := exchangehttp.New(broker, exchangehttp.Config{Token: o.token, Hosts: o.hosts})
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      60 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	fmt.Fprintf(out, "serving http://%s on %s\n", listener.Addr(), where)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return server.Shutdown(ctx)
}

// address is where to listen, unless that would open the queues to everyone.
func (o options) address() (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", o.listen)
	if err != nil {
		return nil, fmt.Errorf("-listen: %w", err)
	}
	if !addr.IP.IsLoopback() && o.token == "" {
		return nil, fmt.Errorf("-listen %q is not a loopback address, so QUEUE_TOKEN must be set", o.listen)
	}
	return addr, nil
}

// connect reaches the Redis that the URL names, or starts one. It says which, without any password.
func connect(url string) (client rueidis.Client, where string, disconnect func(), err error) {
	if url == "" {
		return startRedis()
	}
	option, err := rueidis.ParseURL(url)
	if err != nil { // whose text may quote the password
		return nil, "", nil, errors.New("REDIS_URL is not a valid URL such as redis://user:password@host:6379/0, with special characters percent-encoded")
	}
	option.DisableCache = true
	where = "Redis at " + strings.Join(option.InitAddress, ", ")
	if client, err = rueidis.NewClient(option); err != nil {
		return nil, "", nil, fmt.Errorf("connecting to %s: %w", where, err)
	}
	return client, where, client.Close, nil
}

func startRedis() (client rueidis.Client, where string, disconnect func(), err error) {
	server, password := miniredis.NewMiniRedis(), rand.Text()
	server.RequireAuth(password) // its loopback port must not be a way around the token
	if err := server.Start(); err != nil {
		return nil, "", nil, err
	}
	client, err = rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{server.Addr()}, Password: password, DisableCache: true, ForceSingleClient: true,
	})
	if err != nil {
		server.Close()
		return nil, "", nil, err
	}
	return client, "in-process Redis: messages are lost at exit unless REDIS_URL is set", func() {
		client.Close()
		server.Close()
	}, nil
}
