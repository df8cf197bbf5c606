// Package systems has no code. Its tests join mcpkeep's tables into systems, and prove the promises that no
// one table keeps alone. docs/tested.md says what is proved, and what is not.
package systems
