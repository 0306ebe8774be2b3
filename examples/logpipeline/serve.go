package main

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/examples/logpipeline/logspb"
)

type logService struct {
	logspb.UnimplementedLogServiceServer
	*pipeline
}

// ProcessLog uses the consumer's store and scope. If the consumer is working on
// the same log, dedup.Do waits to see whether it succeeds.
func (s logService) ProcessLog(ctx context.Context, m *logspb.LogMessage) (*logspb.LogAck, error) {
	l := Log{ID: int64(m.GetLogId()), Content: m.GetContent(), Timestamp: m.GetTimestamp(), Level: m.GetLevel(), SchemaVersion: m.GetSchemaVersion()}
	if err := l.validate(); err != nil {
		s.logger.Warn("grpc_rejected", "log_id", l.ID, "error", err)
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	ran, err := dedup.Do(ctx, s.store, dedup.Key{Scope: s.scope, ID: l.dedupID()}, func(ctx context.Context) error {
		return process(ctx, s.logger, "grpc_processed", l)
	})
	switch {
	case errors.Is(err, dedup.ErrNotMarked):
		// The work is done, and an error would only have the client repeat it.
		s.logger.Warn("grpc_not_marked", "log_id", l.ID, "error", err)
	case err != nil:
		s.logger.Error("grpc_failed", "log_id", l.ID, "error", err)
		if sluice.IsUnavailable(err) {
			return nil, status.Error(codes.Unavailable, "the log was not processed: try again")
		}
		return nil, status.Error(codes.Internal, "the log was not processed")
	case !ran:
		s.logger.Info("grpc_duplicate", "log_id", l.ID)
		return &logspb.LogAck{Success: true, Message: "duplicate_ignored"}, nil
	}
	return &logspb.LogAck{Success: true, Message: "processed"}, nil
}

// serve answers calls until ctx ends, and then lets the running ones finish.
func (p *pipeline) serve(ctx context.Context, listener net.Listener) error {
	server, healthServer := grpc.NewServer(), health.NewServer()
	logspb.RegisterLogServiceServer(server, logService{pipeline: p})
	healthpb.RegisterHealthServer(server, healthServer)
	reflection.Register(server)
	p.checkHealth(ctx, healthServer)
	p.logger.Info("grpc_listening", "address", listener.Addr())

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(listener) })
	for tick := time.Tick(time.Second); ctx.Err() == nil; {
		select {
		case <-tick:
			p.checkHealth(ctx, healthServer)
		case <-ctx.Done():
		}
	}
	healthServer.Shutdown()
	grace, cancel := demo.Grace(ctx)
	defer cancel()
	context.AfterFunc(grace, server.Stop)
	server.GracefulStop()
	if err := group.Wait(); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// checkHealth reports SERVING while the store answers, since no call succeeds without it.
func (p *pipeline) checkHealth(ctx context.Context, server *health.Server) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	state := healthpb.HealthCheckResponse_SERVING
	if _, err := p.store.Lookup(ctx, dedup.Key{Scope: p.scope, ID: "health"}); err != nil {
		state = healthpb.HealthCheckResponse_NOT_SERVING
	}
	server.SetServingStatus("", state)
	server.SetServingStatus(logspb.LogService_ServiceDesc.ServiceName, state)
}
