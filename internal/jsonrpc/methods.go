package jsonrpc

import "strings"

// The requests that a client makes.
const (
	Initialize    = "initialize"
	Discover      = "server/discover"
	Ping          = "ping"
	ListTools     = "tools/list"
	CallTool      = "tools/call"
	ListPrompts   = "prompts/list"
	GetPrompt     = "prompts/get"
	ListResources = "resources/list"
	ListTemplates = "resources/templates/list"
	ReadResource  = "resources/read"
	Subscribe     = "resources/subscribe"
	Unsubscribe   = "resources/unsubscribe"
	Listen        = "subscriptions/listen"
	Complete      = "completion/complete"
	SetLogLevel   = "logging/setLevel"
	ListTasks     = "tasks/list"
	GetTask       = "tasks/get"
	GetTaskResult = "tasks/result"
	UpdateTask    = "tasks/update"
	CancelTask    = "tasks/cancel"
)

// The requests that a server makes, besides Ping.
const (
	ListRoots = "roots/list"
	Sample    = "sampling/createMessage"
	Elicit    = "elicitation/create"
)

// The notifications.
const (
	Initialized         = "notifications/initialized"
	Cancelled           = "notifications/cancelled"
	Progress            = "notifications/progress"
	LogMessage          = "notifications/message"
	Acknowledged        = "notifications/subscriptions/acknowledged"
	ToolsChanged        = "notifications/tools/list_changed"
	PromptsChanged      = "notifications/prompts/list_changed"
	ResourcesChanged    = "notifications/resources/list_changed"
	RootsChanged        = "notifications/roots/list_changed"
	ResourceUpdated     = "notifications/resources/updated"
	TaskStatus          = "notifications/tasks/status"
	ElicitationComplete = "notifications/elicitation/complete"
)

// Method is what is known of one method. The zero value, which an unknown method has, is the cautious one:
// it needs approval, waits its turn, and is never sent twice.
type Method struct {
	// LegacyOnly and ModernOnly are set if the other era lacks the method.
	LegacyOnly, ModernOnly bool
	// Since is the first version that has a notification, unless all have it.
	Since string
	// Reserved methods open, keep or end a connection's own state, so no caller may send them.
	Reserved bool
	// Safe methods may be sent twice. So may those that Read, if the server is trusted.
	Safe, Reads bool
	// Harmless methods need no approval.
	Harmless bool
	// Unqueued methods are bookkeeping, which must not wait behind a call: they skip the slots and the breaker.
	Unqueued bool
	// Impersonal methods ask nothing that needs a running copy of the server for the caller alone.
	Impersonal bool
	// MayAsk is set if the result can be a question or a task.
	MayAsk bool
	// Cacheable is set if a modern result says how long it may be kept.
	Cacheable bool
	// NameParam is the param that says what the request is about, and that Mcp-Name repeats.
	NameParam string
	// Capability is what the other end must have declared.
	Capability string
	// Items is the member that holds a list's items, and ItemKey the one that tells one item from another.
	Items, ItemKey string
}

var methods = map[string]Method{
	Initialize: {LegacyOnly: true, Reserved: true},
	Discover:   {ModernOnly: true, Impersonal: true, Cacheable: true},
	Ping:       {LegacyOnly: true, Harmless: true, Unqueued: true, Impersonal: true},

	ListTools:     list("tools", "tools", "name"),
	ListPrompts:   list("prompts", "prompts", "name"),
	ListResources: list("resources", "resources", "uri"),
	ListTemplates: list("resources", "resourceTemplates", "uriTemplate"),

	CallTool:     {MayAsk: true, NameParam: "name"}, // the tool's definition and the entry decide the rest
	GetPrompt:    {Reads: true, MayAsk: true, NameParam: "name"},
	ReadResource: {Reads: true, MayAsk: true, NameParam: "uri", Cacheable: true},
	Complete:     {Reads: true},

	Subscribe:   {LegacyOnly: true, Safe: true, Unqueued: true},
	Unsubscribe: {LegacyOnly: true, Harmless: true, Unqueued: true, Impersonal: true},
	Listen:      {ModernOnly: true, Reserved: true},
	SetLogLevel: {LegacyOnly: true, Harmless: true, Unqueued: true, Capability: "logging"},

	ListTasks:     {LegacyOnly: true, Harmless: true, Unqueued: true, Items: "tasks", ItemKey: "taskId"},
	GetTask:       {Harmless: true, Unqueued: true, NameParam: "taskId"},
	GetTaskResult: {LegacyOnly: true, Harmless: true, Unqueued: true},
	UpdateTask:    {Harmless: true, Unqueued: true, NameParam: "taskId"},
	CancelTask:    {Harmless: true, Unqueued: true, NameParam: "taskId"},

	ListRoots: {Capability: "roots"},
	Sample:    {Capability: "sampling"},
	Elicit:    {Capability: "elicitation"},

	Initialized: {Reserved: true},
	Cancelled:   {Reserved: true},

	TaskStatus:          notification(LastLegacyVersion, true),
	ElicitationComplete: notification(LastLegacyVersion, true),
	Acknowledged:        notification(ModernVersion, false),
}

func list(capability, items, key string) Method {
	return Method{
		Safe: true, Harmless: true, Impersonal: true, Cacheable: true, Capability: capability, Items: items, ItemKey: key,
	}
}

func notification(since string, legacyOnly bool) Method {
	return Method{Since: since, LegacyOnly: legacyOnly, Harmless: true, Unqueued: true, Impersonal: true}
}

// Lookup returns what is known of a method.
func Lookup(name string) Method {
	method, known := methods[name]
	if !known && IsNotification(name) {
		return notification("", false)
	}
	return method
}

// IsNotification reports whether a method expects no response.
func IsNotification(name string) bool { return strings.HasPrefix(name, "notifications/") }

// Questions are the requests that a server makes of a client which has declared their capability.
var Questions = []string{ListRoots, Sample, Elicit}
