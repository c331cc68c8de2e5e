package tunnel

import "strconv"

// FillFinishedIDs stands in for a long run of commands on one stream.
func (c *Client) FillFinishedIDs() {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	for i := range maxFinishedIDs {
		c.queue.finished.add("filler-" + strconv.Itoa(i))
	}
}

func (c *Client) RemembersTooMuch() bool { return c.queue.remembersTooMuch() }
