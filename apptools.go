package mcpkeep

import "github.com/mcpkeep/mcpkeep/internal/catalog"

// AppTools returns the tools that a server reserves for an app, which [Supervisor.Tools] leaves out since
// they are not for a model. Filters and pins apply. They have no Name, so use
// [Supervisor.CallRemote], and Changed is never set.
func (s *Supervisor) AppTools(server string) []Tool {
	e, err := s.running(server)
	if err != nil {
		return nil
	}
	snapshot := e.lease.Driver.Snapshot()
	if snapshot.Listing == nil || snapshot.Refusing() {
		return nil
	}
	policy := e.config()
	var tools []Tool
	for _, t := range snapshot.Listing.Tools {
		isOffered := t.AppOnly && catalog.Allowed(policy.Tools, t.Name) && !s.catalog.Withholds(server, t.Name)
		if isOffered {
			tool := definitionOf(server, &t)
			tool.Parallel, tool.Cached = policy.ParallelCalls, snapshot.Listing.Cached
			tools = append(tools, tool)
		}
	}
	return tools
}
