// Package otelkeep reports a supervisor to OpenTelemetry: a span for each tool call, whose context
// goes to the server in _meta, and metrics for calls, transitions and states.
//
//	mcp.client.operation.duration  histogram, in seconds, by server, tool and outcome
//	mcpkeep.transitions            counter, by server, event and the states from and to
//	mcpkeep.server.state           gauge, by server and state: how many of its instances are in that state
package otelkeep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"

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
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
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

// New is [mcpkeep.New] with telemetry. The options' own OnTransition, OnCall and Intercept still run.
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
		tracer: cmp.Or(providers.Tracer, otel.GetTracerProvider()).Tracer(scope), own: own.Intercept,
		propagator: cmp.Or[propagation.TextMapPropagator](providers.Propagator, propagation.TraceContext{}),
	}.intercept
	instrumented.OnCall = func(ctx context.Context, call mcpkeep.CallRecord) {
		recordDuration(ctx, duration, call)
		if own.OnCall != nil {
			own.OnCall(ctx, call)
		}
	}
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
		instances := map[string]map[states.State]int64{}
		for _, status := range sup.Status() {
			if instances[status.Server] == nil {
				instances[status.Server] = map[states.State]int64{}
			}
			instances[status.Server][status.State]++
		}
		for server, counts := range instances {
			for _, state := range all {
				series := metric.WithAttributes(serverKey.String(server), stateKey.String(string(state)))
				observer.ObserveInt64(gauge, counts[state], series)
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

// calls puts a span around each tool call, outside the host's own interceptor, which may be nil.
type calls struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	own        func(context.Context, *mcpkeep.Request, mcpkeep.Handler) (*mcpkeep.Response, error)
}

func (c calls) intercept(ctx context.Context, request *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
	if request.Method != jsonrpc.CallTool {
		return c.call(ctx, request, next)
	}
	tool := request.Tool()
	ctx, span := c.tracer.Start(ctx, jsonrpc.CallTool+" "+tool,
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attributesOf(request.Server, tool)...))
	defer span.End()
	response, err := c.call(ctx, request, c.withTraceContext(next))

	detail := &mcpkeep.Error{Cause: other}
	errors.As(err, &detail)
	call := mcpkeep.CallRecord{Outcome: mcpkeep.OutcomeOf(jsonrpc.CallTool, response, err), Cause: detail.Cause}
	if own, isCoded := errors.AsType[*jsonrpc.Error](err); isCoded {
		call.Code = own.Code
	}
	span.SetAttributes(outcomeAttributes(call)...)
	if call.Outcome != mcpkeep.OutcomeOK {
		span.SetStatus(codes.Error, errorType(call))
	}
	return response, err
}

func (c calls) call(ctx context.Context, request *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
	if c.own == nil {
		return next(ctx, request)
	}
	return c.own(ctx, request, next)
}

// withTraceContext adds the current span to _meta. The host's own keys win.
func (c calls) withTraceContext(next mcpkeep.Handler) mcpkeep.Handler {
	return func(ctx context.Context, request *mcpkeep.Request) (*mcpkeep.Response, error) {
		carrier, traced := propagation.MapCarrier{}, *request
		c.propagator.Inject(ctx, carrier)
		traced.Meta = mcp.Meta{}
		for key, value := range carrier {
			traced.Meta[key] = value
		}
		maps.Copy(traced.Meta, request.Meta)
		return next(ctx, &traced)
	}
}

func recordDuration(ctx context.Context, duration metric.Float64Histogram, call mcpkeep.CallRecord) {
	if call.Method != jsonrpc.CallTool {
		return
	}
	// A made-up name must not make a new series.
	if call.Cause == fault.UnknownName {
		call.Server = other
	}
	if call.Cause == fault.UnknownTool || call.Cause == fault.UnknownName {
		call.Tool = other
	}
	attrs := append(attributesOf(call.Server, call.Tool), outcomeAttributes(call)...)
	duration.Record(ctx, call.Duration.Seconds(), metric.WithAttributes(attrs...))
}

func attributesOf(server, tool string) []attribute.KeyValue {
	return []attribute.KeyValue{
		serverKey.String(server), attribute.String("mcp.method.name", jsonrpc.CallTool), toolKey.String(tool),
		attribute.String("gen_ai.operation.name", "execute_tool"),
	}
}

func outcomeAttributes(call mcpkeep.CallRecord) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("mcpkeep.outcome", string(call.Outcome))}
	if call.Code != 0 {
		attrs = append(attrs, attribute.String("rpc.status_code", errorType(call)))
	}
	if call.Outcome == mcpkeep.OutcomeOK {
		return attrs
	}
	return append(attrs, attribute.String("error.type", errorType(call)))
}

// errorType follows OpenTelemetry's conventions for MCP, with the cause where they want an error's name.
func errorType(call mcpkeep.CallRecord) string {
	switch {
	case call.Code != 0:
		return strconv.FormatInt(call.Code, 10)
	case call.Outcome == mcpkeep.OutcomeToolError:
		return string(call.Outcome)
	}
	return call.Cause
}
