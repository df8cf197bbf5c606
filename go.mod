module github.com/mcpkeep/mcpkeep

go 1.26.0

require (
	github.com/cenkalti/backoff/v4 v4.3.0
	github.com/looplab/fsm v1.0.3
	github.com/sony/gobreaker/v2 v2.4.0
)
