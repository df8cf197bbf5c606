package otelkeep_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/otelkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

// collect returns each point as "name value-of-each-key... count".
func collect(t *testing.T, reader metric.Reader) (points []string) {
	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	add := func(name string, set attribute.Set, count int64, keys ...attribute.Key) {
		for _, key := range keys {
			value, _ := set.Value(key)
			name += " " + value.AsString()
		}
		points = append(points, fmt.Sprint(name, " ", count))
	}
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(m.Name, p.Attributes, int64(p.Count), "gen_ai.tool.name", "mcpkeep.outcome")
			}
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(m.Name, p.Attributes, p.Value, "mcpkeep.server", "mcpkeep.event")
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				add(m.Name, p.Attributes, p.Value, "mcpkeep.state")
			}
		}
	}
	return points
}

func TestSpansAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
		server, heard := mcptest.New(mcptest.Script{}), 0
		cfg := &config.Config{Servers: map[string]config.Server{"s": {Transport: config.Custom}}}
		sup, err := otelkeep.New(cfg, &mcpkeep.Options{
			Transport:    func(context.Context, string) (mcp.Transport, error) { return server.InMemory(), nil },
			OnTransition: func(mcpkeep.Transition) { heard++ },
			Intercept: func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
				r.Meta["tenant"] = "own"
				return next(ctx, r)
			},
		}, otelkeep.Providers{
			Tracer: trace.NewTracerProvider(trace.WithSpanProcessor(spans)),
			Meter:  metric.NewMeterProvider(metric.WithReader(reader)),
		})
		if err != nil {
			t.Fatal(err)
		}
		call := func(tool, then string) string {
			text, _ := render.Renderer{}.Text(sup.CallRemote(t.Context(), "s", tool, mcptest.Args{Then: then}))
			return text
		}
		meta := call("echo", "meta")
		call("write", "die")
		call("echo", "is_error")
		call("invented", "")
		server.Edit(func(s *mcptest.Script) { s.On = map[string]mcptest.Reaction{"tools/call": mcptest.Refuse} })
		call("echo", "")
		synctest.Wait()

		first, second := spans.Ended()[0], spans.Ended()[1]
		ids := first.SpanContext()
		parent := fmt.Sprintf(`"traceparent":"00-%s-%s-01"`, ids.TraceID(), ids.SpanID())
		hasBothKeys := strings.Contains(meta, parent) && strings.Contains(meta, `"tenant":"own"`)
		if first.Name() != "tools/call echo" || !hasBothKeys {
			t.Errorf("span %q sent %s", first.Name(), meta)
		}
		broken := trace.Status{Code: codes.Error, Description: "connection_broken"}
		if first.Status().Code == codes.Error || second.Status() != broken {
			t.Errorf("statuses: %v, %v", first.Status(), second.Status())
		}
		refused := attribute.NewSet(spans.Ended()[4].Attributes()...)
		for key, want := range map[attribute.Key]string{
			"error.type": "-32601", "rpc.status_code": "-32601", "gen_ai.operation.name": "execute_tool",
		} {
			if got, _ := refused.Value(key); got.AsString() != want {
				t.Errorf("%s is %q, want %q", key, got.AsString(), want)
			}
		}
		points := collect(t, reader)
		const duration = "mcp.client.operation.duration "
		for _, want := range []string{
			duration + "echo ok 1", duration + "write unknown 1",
			duration + "echo tool_error 1", duration + "_OTHER not_sent 1",
			"mcpkeep.transitions s dial_ok 2", "mcpkeep.transitions s lost 1",
			"mcpkeep.server.state proven 1", "mcpkeep.server.state parked 0",
		} {
			if !slices.Contains(points, want) {
				t.Errorf("no %q in %q", want, points)
			}
		}
		if err := sup.Close(t.Context()); err != nil || heard == 0 {
			t.Errorf("Close: %v; the host's hook heard %d transitions", err, heard)
		}
		synctest.Wait()
		if slices.Contains(collect(t, reader), "mcpkeep.server.state stopped 1") {
			t.Error("the gauge outlives the supervisor")
		}
	})
}
