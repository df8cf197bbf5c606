// Package otelkeep reports a supervisor to OpenTelemetry: a span for each tool call, whose context
// goes to the server in _meta, and metrics for calls, transitions and states.
//
//	mcp.client.operation.duration  histogram, in seconds, by server, tool and outcome
//	mcpkeep.transitions            counter, by server, event and the states from and to
//	mcpkeep.server.state           gauge, 1 for each server's state and 0 for the others
package otelkeep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	scope     = "github.com/mcpkeep/mcpkeep/otelkeep"
	serverKey = attribute.Key("mcpkeep.server")
	stateKey  = attribute.Key("mcpkeep.state")
	toolKey   = attribute.Key("gen_ai.tool.name")
	// other is OpenTelemetry's word for a value outside the known set.
	other = "_OTHER"
)

// Providers says where telemetry goes. Nil providers mean the global ones.
type Providers struct {
	Tracer trace.TracerProvider
	Meter  metric.MeterProvider
	// Propagator writes the trace context into _meta. Nil means W3C Trace Context, without baggage.
	Propagator propagation.TextMapPropagator
}

// New is [mcpkeep.New] with telemetry. The options' own OnTransition and Intercept still run.
// The state gauge is reported until the supervisor is closed.
func New(cfg *config.Config, opts *mcpkeep.Options, providers Providers) (*mcpkeep.Supervisor, error) {
	meter := cmp.Or(providers.Meter, otel.GetMeterProvider()).Meter(scope)
	duration, durationErr := meter.Float64Histogram("mcp.client.operation.duration", metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300))
	transitions, transitionsErr := meter.Int64Counter("mcpkeep.transitions")
	gauge, gaugeErr := meter.Int64ObservableGauge("mcpkeep.server.state")
	if err := errors.Join(durationErr, transitionsErr, gaugeErr); err != nil {
		return nil, err
	}
	own := *cmp.Or(opts, &mcpkeep.Options{})
	instrumented := own
	instrumented.Intercept = calls{
		tracer: cmp.Or(providers.Tracer, otel.GetTracerProvider()).Tracer(scope), duration: duration, own: own,
		propagator: cmp.Or[propagation.TextMapPropagator](providers.Propagator, propagation.TraceContext{}),
	}.intercept
	instrumented.OnTransition = func(t mcpkeep.Transition) {
		transitions.Add(context.Background(), 1, metric.WithAttributes(
			serverKey.String(t.Server),
			attribute.String("mcpkeep.event", string(t.Event)),
			attribute.String("mcpkeep.state.from", string(t.From)),
			attribute.String("mcpkeep.state.to", string(t.To)),
		))
		if own.OnTransition != nil {
			own.OnTransition(t)
		}
	}
	sup, err := mcpkeep.New(cfg, &instrumented)
	if err != nil {
		return nil, err
	}
	if err := observeStates(sup, meter, gauge); err != nil {
		return nil, errors.Join(err, sup.Close(context.Background()))
	}
	return sup, nil
}

func observeStates(sup *mcpkeep.Supervisor, meter metric.Meter, gauge metric.Int64ObservableGauge) error {
	all := states.Spec().States
	registration, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for _, status := range sup.Status() {
			for _, state := range all {
				value := int64(0)
				if state == status.State {
					value = 1
				}
				series := metric.WithAttributes(serverKey.String(status.Server), stateKey.String(string(state)))
				observer.ObserveInt64(gauge, value, series)
			}
		}
		return nil
	}, gauge)
	if err != nil {
		return err
	}
	untilClosed := sup.Transitions(context.Background())
	go func() {
		for open := true; open; {
			_, open = <-untilClosed
		}
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}()
	return nil
}

// calls puts a span around each call, outside the host's own interceptor.
type calls struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	duration   metric.Float64Histogram
	own        mcpkeep.Options
}

func (c calls) intercept(ctx context.Context, server, tool string, next mcpkeep.CallFunc) (*mcp.CallToolResult, error) {
	attrs := []attribute.KeyValue{serverKey.String(server), attribute.String("mcp.method.name", "tools/call")}
	ctx, span := c.tracer.Start(ctx, "tools/call "+tool, trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(attrs...), trace.WithAttributes(toolKey.String(tool)))
	defer span.End()

	start := time.Now()
	result, err := c.call(ctx, server, tool, c.withTraceContext(next))
	took := time.Since(start)

	outcome, errorType := classify(result, err)
	attrs = append(attrs, attribute.String("mcpkeep.outcome", outcome))
	if errorType != "" {
		attrs = append(attrs, attribute.String("error.type", errorType))
		span.SetStatus(codes.Error, errorType)
	}
	span.SetAttributes(attrs...)
	if errorType == fault.UnknownTool { // a made-up name must not make a new series
		tool = other
	}
	c.duration.Record(ctx, took.Seconds(), metric.WithAttributes(append(attrs, toolKey.String(tool))...))
	return result, err
}

func (c calls) call(ctx context.Context, server, tool string, next mcpkeep.CallFunc) (*mcp.CallToolResult, error) {
	if c.own.Intercept == nil {
		return next(ctx, nil)
	}
	return c.own.Intercept(ctx, server, tool, next)
}

// withTraceContext adds the current span to _meta. The host's own keys win.
func (c calls) withTraceContext(next mcpkeep.CallFunc) mcpkeep.CallFunc {
	return func(ctx context.Context, extra mcp.Meta) (*mcp.CallToolResult, error) {
		carrier, meta := propagation.MapCarrier{}, mcp.Meta{}
		c.propagator.Inject(ctx, carrier)
		for key, value := range carrier {
			meta[key] = value
		}
		maps.Copy(meta, extra)
		return next(ctx, meta)
	}
}

func classify(result *mcp.CallToolResult, err error) (outcome, errorType string) {
	detail := &mcpkeep.Error{Cause: other}
	errors.As(err, &detail)
	switch {
	case err == nil && result != nil && result.IsError:
		return "tool_error", "tool_error"
	case err == nil:
		return "ok", ""
	case errors.Is(err, mcpkeep.ErrNotSent):
		return "not_sent", detail.Cause
	case errors.Is(err, mcpkeep.ErrOutcomeUnknown):
		return "unknown", detail.Cause
	}
	return "server_error", detail.Cause
}
