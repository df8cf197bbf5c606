package oauth

// LoginID tells one person's login from another's, as of the last read of the store. It is no secret, and
// outlasts a refresh. It is empty if nobody has logged in.
func (c *Client) LoginID() string {
	if !c.Interactive() {
		return ""
	}
	return c.current().grant().Login
}
