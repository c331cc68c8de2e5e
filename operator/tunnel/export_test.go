package tunnel

// RememberAtMost lets a short run of commands stand in for a long one.
func (c *Client) RememberAtMost(commands int) { c.scheduler.MaxRemembered = commands }

func (c *Client) RemembersTooMuch() bool { return c.scheduler.RemembersTooMuch() }
