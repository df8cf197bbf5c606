package gateway

// BytesOfAnAskedClient returns a gauge of what counts against the limit of a client that has a held call, or nil if none has.
func (g *Gateway) BytesOfAnAskedClient() func() int {
	g.held.mu.Lock()
	defer g.held.mu.Unlock()
	for _, h := range g.held.byToken {
		return func() int {
			h.allowance.mu.Lock()
			defer h.allowance.mu.Unlock()
			return h.allowance.requestBytes
		}
	}
	return nil
}
